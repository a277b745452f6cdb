"""`tune`: a copy of a model with thresholds for a recall or a precision."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from netwright.api.figures import Figures
from netwright.api.models import loaded
from netwright.api.scoring import advice_of, data_for, held_out, provenance_of
from netwright.core.errors import InputError, choose, require_keywords
from netwright.core.files import require_new
from netwright.core.folders import unused, whole_or_nothing
from netwright.core.options import Data, DataOptions, PathLike
from netwright.data.provenance import PROVENANCE
from netwright.runtime.card import CARD
from netwright.runtime.model import Model

_COMPARED = (
    "precision",
    "recall",
    "f1",
    "image_recall",
    "image_false_alarms",
    "miou",
    "accuracy",
    "known_accuracy",
    "unknown",
)
_BY_CLASS = {
    "boxes": ("precision", "recall"),
    "image": ("precision", "recall"),
    "masks": ("image_false_alarms", "image_recall"),
}


def tune(
    model: Model | PathLike,
    data: Data,
    *,
    recall: float | None = None,
    precision: float | None = None,
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    **options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Chooses a threshold for each of `classes`, or for all, on the validation split, and saves a new model folder.
    Returns its `path`, the thresholds, and the figures `before` and `after`."""
    require_keywords(options, DataOptions)
    targets = [each for each in (recall, precision) if each is not None]
    if len(targets) != 1 or not 0 < targets[0] <= 1:
        raise InputError("Give either --recall or --precision, above 0 and at most 1, such as 0.95.")
    original = loaded(model)
    advice, names = advice_of(original, "tune"), [choose("--class", each, original.classes) for each in classes]
    folder = Path(out or unused(Path(f"{original.path.resolve().name}-tuned")))
    require_new(folder, "--out")
    provenance = provenance_of(original.path)
    dataset, split, _ = held_out(data_for(original, data, options), None, provenance, usual=("val",))
    dataset = dataset.with_split("val", dataset.split(split))
    thresholds = advice.thresholds(original, dataset, names or original.classes, recall, precision)
    if not thresholds:
        raise InputError(f"{dataset.path} has no validation image of a class that a threshold could be set for.")
    with whole_or_nothing(folder) as scratch:
        for file in (each for each in original.path.iterdir() if each.is_file()):
            shutil.copyfile(file, scratch / file.name)
        original.card.replace(class_thresholds=original.card.class_thresholds | thresholds).write(scratch / CARD)
        if provenance:
            provenance.write(scratch / PROVENANCE)
        before, after = (each.spec.load("evaluate")(each, dataset, "val") for each in (original, Model(scratch)))
    kinds = _BY_CLASS[original.spec.labels]
    goal = {name: after[f"class_{kinds[1] if recall else 'precision'}"].get(name) for name in thresholds}
    checked = recall or original.spec.labels == "boxes"
    return Figures(
        path=str(folder),
        images=len(dataset.split("val")),
        class_threshold=thresholds,
        **{f"class_{kind}": after[f"class_{kind}"] for kind in kinds},
        before={key: before[key] for key in _COMPARED if key in before},
        after={key: after[key] for key in _COMPARED if key in after},
        unreached=[name for name, figure in goal.items() if checked and figure is not None and figure < targets[0]],
    )
