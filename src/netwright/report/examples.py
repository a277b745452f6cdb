"""The pictures of a model's right and wrong answers, as pages hold them."""

from collections.abc import Callable, Iterable
from typing import Any

from PIL import Image

from netwright.core.images import fit
from netwright.data import pictures
from netwright.data.dataset import Dataset, Sample
from netwright.runs.evidence import Example
from netwright.runs.sample_images import as_text
from netwright.tasks.assessment import Case

SIDE = 640


def examples(cases: Iterable[Case], dataset: Dataset, read: Callable[[Sample], Image.Image]) -> tuple[Example, ...]:
    """Boxes are kept apart from their photo, for the page to draw."""
    found = []
    for worst, sample, answer, remark, beside, marks in cases:
        image, name = read(sample), sample.path.name.encode(errors="replace").decode()
        if marks is None:
            truth = pictures.picture(image, sample, pictures.truth(sample, dataset), SIDE)
            shown = as_text(pictures.picture(read(beside) if beside else image, beside or sample, answer, SIDE), 65)
        else:
            truth, shown = fit(image, (SIDE, SIDE)) if max(image.size) > SIDE else image, ""
        fields: dict[str, Any] = {
            "worst": worst,
            "file": name,
            "remark": remark,
            "marks": marks or (),
            "size": sample.size,
        }
        found.append(Example(truth=as_text(truth, 65), found=shown, **fields))
    return tuple(found)
