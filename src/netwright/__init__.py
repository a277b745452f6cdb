"""Labelled images and a time budget in; a front of trained, exported vision models out."""

import importlib
import os
from typing import TYPE_CHECKING

# Both libraries report usage by default, and read these switches once, when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from netwright.api.inspection import describe as describe
    from netwright.api.inspection import inspect as inspect
    from netwright.api.models import evaluate as evaluate
    from netwright.api.models import load as load
    from netwright.api.optimizing import Study as Study
    from netwright.api.optimizing import optimize as optimize
    from netwright.api.searching import demo as demo
    from netwright.api.searching import search as search
    from netwright.api.searching import train as train
    from netwright.core.errors import InputError as InputError
    from netwright.core.errors import NetwrightError as NetwrightError
    from netwright.nets.merger.merge import em_merge as em_merge
    from netwright.runs.folder import Run as Run
    from netwright.runs.folder import open_run as open_run
    from netwright.runtime.detections import Detections as Detections
    from netwright.runtime.model import Model as Model
    from netwright.runtime.segmentation import Segmentation as Segmentation

__version__ = "0.1.0"

# Each name is imported on first use, so that a command loads only what it needs.
_HOMES = {
    "Detections": "runtime.detections",
    "InputError": "core.errors",
    "Model": "runtime.model",
    "NetwrightError": "core.errors",
    "Run": "runs.folder",
    "Segmentation": "runtime.segmentation",
    "Study": "api.optimizing",
    "demo": "api.searching",
    "describe": "api.inspection",
    "em_merge": "nets.merger.merge",
    "evaluate": "api.models",
    "inspect": "api.inspection",
    "load": "api.models",
    "open_run": "runs.folder",
    "optimize": "api.optimizing",
    "search": "api.searching",
    "train": "api.searching",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'netwright' has no attribute {name!r}")
        return getattr(importlib.import_module(f"netwright.{_HOMES[name]}"), name)
