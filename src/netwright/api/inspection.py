"""The calls that only look: `inspect` at data, and `describe` at an architecture."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any, Unpack

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, choose, require_keywords, require_positive
from netwright.core.files import require_new
from netwright.core.options import Data, DataOptions, PathLike, data_paths
from netwright.core.task_spec import TASKS
from netwright.data import pictures
from netwright.data.dataset import Dataset
from netwright.data.known import NOTHING_KNOWN, Known
from netwright.data.masks.attaching import MaskOptions
from netwright.data.plausibility import require_trainable
from netwright.data.reading import read_dataset
from netwright.data.summary import summary
from netwright.nets.families import FAMILIES
from netwright.runs.folder import model_folder
from netwright.runtime.card import CARD, Card
from netwright.spaces.presets import PRESETS, UNKNOWN, adapted


def read_data(data: Data, options: DataOptions, known: Known = NOTHING_KNOWN) -> Dataset:
    void = options.get("void")
    masks = MaskOptions(options.get("class_names"), None if void is None else str(void), options.get("mask_folder"))
    return read_dataset(
        data_paths(data),
        format=options.get("format"),
        label_frame=options.get("label_frame"),
        task=options.get("task"),
        group_by=options.get("group_by"),
        class_depth=options.get("class_depth"),
        mask_options=masks,
        label_column=options.get("label_column"),
        known=known,
    )


def inspect(data: Data, *, sheet: PathLike | None = None, **options: Unpack[DataOptions]) -> dict[str, Any]:
    """What was read, repaired and skipped. `sheet` names a new PNG or JPEG file for a picture of labelled samples."""
    require_keywords(options, DataOptions)
    if sheet is not None:
        choose("The suffix of --sheet", Path(sheet).suffix.lower(), (".png", ".jpg", ".jpeg"))
        require_new(Path(sheet), "--sheet")
    dataset = read_data(data, options)
    if sheet is not None:
        Path(sheet).parent.mkdir(parents=True, exist_ok=True)
        pictures.sheet(dataset).save(sheet, quality=90)
    try:
        require_trainable(dataset)
        problem = None
    except InputError as error:
        problem = str(error)
    words = [f"./{path}" if str(path).startswith("-") else str(path) for path in data_paths(data)]
    words += [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    return {
        "task": dataset.task,
        "format": dataset.format,
        "classes": list(dataset.classes),
        "class_ids": list(dataset.class_ids),
        **({"keypoints": dataset.skeleton.model_dump(mode="json")} if dataset.skeleton else {}),
        "splits": {name: summary(dataset, name) for name in dataset.splits},
        "notes": [asdict(note) for note in dataset.notes],
        "problem": problem,
        "next": None if problem else shlex.join(["netwright", "search", *words, "--budget", "5m"]),
    }


def resolve_architecture(arch: str | os.PathLike[str]) -> Architecture:
    """From a preset's name, an architecture JSON file, a model folder or a run."""
    path = Path(arch)
    if isinstance(arch, str) and arch in PRESETS:
        architecture = PRESETS[arch]
    elif arch in UNKNOWN and not path.exists():
        raise InputError(f"There is no preset {arch}: {UNKNOWN[str(arch)]}.")
    elif not path.exists():
        raise InputError(f"{arch} is not a file, a folder or a preset. The presets are: {', '.join(PRESETS)}.")
    elif model := delivered_model(arch):
        architecture = Card.read(model / CARD).architecture
    else:
        architecture = Architecture.read(path)
    if architecture.foundation and architecture.foundation.beside:
        choose(f"{arch}: backbone.beside.family", architecture.foundation.beside.family, FAMILIES)
    elif architecture.backbone.kind == "timm":
        choose(f"{arch}: backbone.family", architecture.backbone.family, FAMILIES)
    elif architecture.backbone.kind == "coded" and architecture.backbone.source:
        block = architecture.backbone.parsed.block
        fitting = [name for name, family in FAMILIES.items() if family.block == block]
        choose(f"{arch}: backbone.source", architecture.backbone.source, fitting)
    return architecture


def describe(
    arch: str | os.PathLike[str],
    *,
    classes: int | None = None,
    size: str | tuple[int, int] | None = None,
    task: str | None = None,
) -> dict[str, Any]:
    """The parameters and multiply-adds of an architecture. `classes` defaults to a model's own, or else to 80."""
    architecture = resolve_architecture(arch)
    architecture = adapted(architecture, choose("--task", task or architecture.task, TASKS), size)
    if classes is None:
        model = delivered_model(arch)
        classes = (model and len(Card.read(model / CARD).classes)) or 80
    require_positive("--classes", classes)
    from netwright.nets.network import Builder, count_macs, count_params, require_buildable

    require_buildable(architecture, classes)
    network = Builder(classes).build(architecture)
    return {
        "params": count_params(network),
        "macs": count_macs(network),
        "classes": classes,
        "summary": architecture.summary,
        "architecture": architecture.model_dump(mode="json"),
    }


def delivered_model(arch: str | os.PathLike[str]) -> Path | None:
    """The model folder that an ARCH names, if it names one."""
    path = Path(arch)
    if isinstance(arch, str) and arch in PRESETS:
        return None
    return model_folder(path) if path.is_dir() else path.parent if path.name == CARD else None
