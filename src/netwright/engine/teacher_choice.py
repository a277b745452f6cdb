"""Whether a run has a teacher, and at which size."""

import math

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.foundation import DINOV2
from netwright.core.machine import usable_memory
from netwright.core.recipe import Recipe
from netwright.data.dataset import Dataset
from netwright.data.statistics import Statistics
from netwright.engine.policy import SearchPolicy, Speed
from netwright.engine.request import RunRequest
from netwright.nets.foundation import outline, transformer_macs
from netwright.spaces.teachers import teachers

_MACS_IN_A_STEP = 3e9  # that a transformer manages in the time of a small training step
_EXPORT_SECONDS = 20  # to build, time and export one
_LEAST_MEMORY = 3e9  # bytes. Exporting one takes over a gigabyte, beside all else.
_LEAST_SECONDS, _LEAST_PASSES = 60, 1500  # the shorter of these is the least budget for one that the user named
_LEAST_SIDE = 96  # of the images. In thumbnails, a transformer's patches see too little.
_MOST_VALIDATION = 500  # images that the estimate allows for
_FOR_BOXES = 0.4  # of its share, if it only joins the front. It seldom beats what its time would give a fast detector.
ENOUGH_TO_LABEL = 2000  # unlabelled images, if there are so many


def steps_for_an_image(teacher: Architecture) -> float:
    """The time of its transformer on a CPU, in small training steps."""
    assert teacher.foundation
    width, height = (round(side * teacher.foundation.zoom) for side in teacher.size)
    return transformer_macs(outline(teacher.foundation.model), (width, height)) / _MACS_IN_A_STEP


def choose_teacher(
    request: RunRequest,
    dataset: Dataset,
    statistics: Statistics,
    settings: tuple[SearchPolicy, Recipe],
    speed: Speed,
) -> Architecture | None:
    """The largest that its share of the budget pays for. If none is that small, one that the user named is the
    smallest."""
    named, options, (policy, recipe) = request.named_teacher, request.request, settings
    if not (named or (request["teacher"] == "auto" and _suits(request, dataset, statistics))):
        return None
    distils, unlabelled = bool(recipe.distillation) and dataset.spec.labels == "image", len(dataset.unlabelled)
    pace = speed.cpu_pace
    on_device = pace * speed.seconds / speed.steps  # an image's cost there, beside the CPU's
    labelled = min(len(dataset.split("val")), _MOST_VALIDATION) + len(dataset.split("train")) * on_device
    candidates = teachers(named or DINOV2, options.auto_space(dataset, statistics, speed.search_steps, request.tiles))
    candidates = [each.replace(size=options.bound.fit(each.size)) for each in candidates]
    # To label boxes or masks, it must get through enough images to beat a fast model that labels them all.
    roles = [(True, labelled + min(unlabelled, ENOUGH_TO_LABEL) * on_device)] * bool(unlabelled and not distils)
    alone = _FOR_BOXES if dataset.spec.labels == "boxes" and not named else 1
    for teaches, images in [*roles, (distils, labelled)] if named or not candidates[0].tiling else ():
        for teacher in candidates:
            seconds = steps_for_an_image(teacher) / pace
            useful = named or teaches or (request.searches and 1000 * seconds < request.most_ms)
            share = policy.teacher_share * (2 if teaches else alone)
            if useful and _EXPORT_SECONDS + images * seconds <= share * speed.seconds:
                return teacher
    least = min(_LEAST_SECONDS, math.ceil(_LEAST_PASSES * steps_for_an_image(candidates[-1]) / pace))
    if named and request.budget < least:
        raise InputError(f"--teacher {named} needs a --budget of at least {least}s.")
    return candidates[-1] if named else None


def _suits(request: RunRequest, dataset: Dataset, statistics: Statistics) -> bool:
    options = request.request
    photographs = statistics.image_side >= _LEAST_SIDE and not options.is_speckle(dataset)
    has_its_own = request.model or (options.architecture and options.architecture.foundation)
    allowed = request["pretrained"] and options.space == "auto" and "teacher" in dataset.spec.options
    allowed &= usable_memory() >= _LEAST_MEMORY
    return photographs and allowed and not has_its_own and request.timed_in != "ncnn"  # which cannot run it
