"""`review`: the labels that are likeliest to be wrong, or the images that are most worth labelling."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

from netwright.api.models import loaded
from netwright.api.scoring import advice_of, data_for
from netwright.core.errors import InputError, NoLabelsError, require_keywords
from netwright.core.folders import is_image, list_files
from netwright.core.options import Data, DataOptions, PathLike, data_paths
from netwright.data.dataset import Dataset
from netwright.data.probing import Probe, probe_all
from netwright.data.similarity import near_duplicates
from netwright.data.unlabelled import unlabelled_sample
from netwright.runtime.model import Model

_COMPARED = 500  # of the most doubtful images, among which near-duplicates are put back
_REPEATED = 0.25  # times its score


def review(model: Model | PathLike, data: Data, **options: Unpack[DataOptions]) -> list[dict[str, Any]]:
    """A row for each label in all splits, and for each object that may lack one, likeliest mistake first. For a folder
    without labels, a row for each image, with the most useful to label first."""
    require_keywords(options, DataOptions)
    reviewer = loaded(model)
    advice = advice_of(reviewer, "review")
    try:
        rows = list(_mistakes(reviewer, advice, data_for(reviewer, data, options)))
    except NoLabelsError:
        paths = [file for each in data_paths(data) if each.is_dir() for file in list_files(each) if is_image(file)]
        if not paths:
            raise
        rows = _worth_labelling(reviewer, advice, paths)
    return sorted(rows, key=lambda row: -row["score"])


def _mistakes(model: Model, advice: Any, dataset: Dataset) -> Iterator[dict[str, Any]]:
    for split, samples in (dataset.splits | {"none": dataset.unassigned}).items():
        results = model.stream((each.source for each in samples), min_score=0 if model.card.thresholds else None)
        for sample, found in zip(samples, results, strict=True):
            for suspect in advice.suspects(found, sample, dataset.classes):
                fields = {name: value for name, value in suspect._asdict().items() if value is not None}
                yield {"image": dataset.as_given(str(sample.path)), "split": split} | fields


def _worth_labelling(model: Model, advice: Any, paths: list[Path]) -> list[dict[str, Any]]:
    """Of near-duplicates, the most doubtful stands for the rest."""
    results = zip(paths, model.stream_past_errors(paths, min_score=0 if model.card.thresholds else None), strict=True)
    scores = {path: advice.doubt(found) for path, found in results if not isinstance(found, InputError)}
    if not scores:
        raise InputError(f"{paths[0]} cannot be read, and nor can any other image there.")
    first = sorted(scores, key=scores.__getitem__, reverse=True)[:_COMPARED]
    probed = zip(first, probe_all(first), strict=True)
    samples = [unlabelled_sample(path, found) for path, found in probed if isinstance(found, Probe)]
    pairs = near_duplicates(samples, model.card.resize.pixel_range)
    for path in {min(a.path, b.path, key=scores.__getitem__) for a, b in pairs}:
        scores[path] *= _REPEATED
    return [{"image": str(path), "kind": "unlabelled", "score": score} for path, score in scores.items()]
