"""Labelled images and a time budget in; a front of trained, exported vision models out."""

import importlib
import os
from typing import TYPE_CHECKING

# These libraries report usage by default, and read their switches once, when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

if TYPE_CHECKING:
    from netwright.api.exporting import export as export
    from netwright.api.inspection import describe as describe
    from netwright.api.inspection import inspect as inspect
    from netwright.api.measuring import bench as bench
    from netwright.api.measuring import profile as profile
    from netwright.api.models import evaluate as evaluate
    from netwright.api.models import identify as identify
    from netwright.api.models import load as load
    from netwright.api.models import verify as verify
    from netwright.api.optimizing import Study as Study
    from netwright.api.optimizing import optimize as optimize
    from netwright.api.reporting import write_report as write_report
    from netwright.api.reviewing import review as review
    from netwright.api.searching import demo as demo
    from netwright.api.searching import resume as resume
    from netwright.api.searching import search as search
    from netwright.api.searching import train as train
    from netwright.api.serving import serve as serve
    from netwright.api.simulating import poses as poses
    from netwright.api.simulating import speckle as speckle
    from netwright.api.tuning import tune as tune
    from netwright.api.weights import weights as weights
    from netwright.core.errors import InputError as InputError
    from netwright.core.errors import NetwrightError as NetwrightError
    from netwright.core.speckle import Geometry as Geometry
    from netwright.nets.decoupled import DecoupledConv2d as DecoupledConv2d
    from netwright.nets.decoupled import decouple as decouple
    from netwright.nets.decoupled import orthonormality as orthonormality
    from netwright.nets.exclusive import exclusive_regularization as exclusive_regularization
    from netwright.nets.exclusive import separability as separability
    from netwright.nets.identity_loss import IdentityLoss as IdentityLoss
    from netwright.nets.merger.merge import em_merge as em_merge
    from netwright.optics.simulator import Simulator as Simulator
    from netwright.runs.folder import Interrupted as Interrupted
    from netwright.runs.folder import Run as Run
    from netwright.runs.folder import open_run as open_run
    from netwright.runtime.detections import Detections as Detections
    from netwright.runtime.gallery import Gallery as Gallery
    from netwright.runtime.gallery import Identification as Identification
    from netwright.runtime.gallery import Verification as Verification
    from netwright.runtime.image_level import Classification as Classification
    from netwright.runtime.image_level import Embedding as Embedding
    from netwright.runtime.model import Model as Model
    from netwright.runtime.segmentation import Segmentation as Segmentation
    from netwright.runtime.tracking import Tracker as Tracker
    from netwright.runtime.video import frames as frames

__version__ = "0.1.0"

# Each name is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "api.exporting": "export",
    "api.inspection": "describe inspect",
    "api.measuring": "bench profile",
    "api.models": "evaluate identify load verify",
    "api.optimizing": "Study optimize",
    "api.reporting": "write_report",
    "api.reviewing": "review",
    "api.searching": "demo resume search train",
    "api.serving": "serve",
    "api.simulating": "poses speckle",
    "api.tuning": "tune",
    "api.weights": "weights",
    "core.errors": "InputError NetwrightError",
    "core.speckle": "Geometry",
    "nets.decoupled": "DecoupledConv2d decouple orthonormality",
    "nets.exclusive": "exclusive_regularization separability",
    "nets.identity_loss": "IdentityLoss",
    "nets.merger.merge": "em_merge",
    "optics.simulator": "Simulator",
    "runs.folder": "Interrupted Run open_run",
    "runtime.detections": "Detections",
    "runtime.gallery": "Gallery Identification Verification",
    "runtime.image_level": "Classification Embedding",
    "runtime.model": "Model",
    "runtime.segmentation": "Segmentation",
    "runtime.tracking": "Tracker",
    "runtime.video": "frames",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'netwright' has no attribute {name!r}")
        return getattr(importlib.import_module(f"netwright.{_HOMES[name]}"), name)
