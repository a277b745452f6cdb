"""ONNX Runtime sessions, set up alike for timing, scoring and predicting."""

import os
from pathlib import Path

import onnxruntime

INPUT = "images"
_MOST_DEFAULT_THREADS = 4  # small models get no faster beyond this


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return min(usable_cores(), _MOST_DEFAULT_THREADS)


def open_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # for programs that imported ONNX Runtime before Netwright
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores free between calls
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
