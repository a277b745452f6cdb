"""A batch's labels, and matching anchors or regions with them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from netwright.core.images import Size
from netwright.data.uploading import upload
from netwright.nets.anchors import centre_and_size
from netwright.nets.boxes import iou

BACKGROUND, IGNORED = -1, -2
_MOST_PAIRS = 1 << 21  # overlaps held at once


class Targets(NamedTuple):
    boxes: Tensor  # [objects, 4], image by image
    labels: Tensor  # [objects]
    images: Tensor  # [objects]: positions in the batch
    ignored: Tensor  # [regions, 5]: a box and its position in the batch; what lies in it is not background
    class_weights: Tensor  # [classes]: how much an object of each counts
    size: Size  # of the batch's images
    generator: torch.Generator  # for losses that sample
    shapes: Any = None  # what a branch learns

    def weights(self, matches: Tensor) -> Tensor:
        """How much each of `match`'s results counts in a loss."""
        return torch.cat([self.class_weights.new_tensor([0, 1]), self.class_weights[self.labels]])[matches - IGNORED]

    def counted(self, points: Tensor) -> Tensor:
        """Which of [N, n, 2] points lie in no ignored region of their image."""
        low, high, images = self.ignored[:, None, :2], self.ignored[:, None, 2:4], self.ignored[:, 4].long()
        inside = ((points[images] >= low) & (points[images] <= high)).all(2)
        return points.new_zeros(points.shape[:2]).index_add_(0, images, inside.float()) == 0


@torch.no_grad()
def match(boxes: Tensor, targets: Targets, high: float, low: float, *, rescue: bool = False) -> Tensor:
    """For [N, n, 4] boxes, [N, n]: the object that each overlaps most if that IoU is at least `high`, BACKGROUND if it
    is under `low`, and else IGNORED. With `rescue`, each object's best boxes count whatever their IoU.

    Boxes may be [N, n, variants, 4] instead; the best variant's IoU is then the box's.
    """
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    best = boxes.new_zeros(boxes.shape[:2])
    objects, rescued = torch.zeros_like(best, dtype=torch.long), torch.zeros_like(best, dtype=torch.bool)
    for image, first, overlaps in _overlaps(boxes, targets):
        value, index = overlaps.max(0)
        objects[image] = torch.where(value > best[image], index + first, objects[image])
        best[image] = torch.maximum(value, best[image])
        if rescue:
            rescued[image] |= (overlaps >= overlaps.amax(1, keepdim=True).clamp(min=1e-6) * (1 - 1e-5)).any(0)
    clear = (best < low) & targets.counted(centre_and_size(boxes[:, :, 0])[0])
    return torch.where((best >= high) | rescued, objects, torch.where(clear, BACKGROUND, IGNORED))


def _overlaps(boxes: Tensor, targets: Targets) -> Iterator[tuple[int, int, Tensor]]:
    """An image, the number of an object in it, and the [objects, n] IoUs of a few objects from that one on."""
    step, end = max(1, _MOST_PAIRS // boxes[0, ..., 0].numel()), 0
    for image, count in enumerate(torch.bincount(targets.images).tolist()):
        candidates, end = boxes[image].permute(2, 1, 0).contiguous()[:, None], end + count
        for first in range(end - count, end, step):
            objects = targets.boxes[first : min(first + step, end)].T[:, :, None, None]
            yield image, first, iou(objects, candidates, dim=0).amax(1)


def sample(matches: Tensor, count: int, share: float, generator: torch.Generator) -> Tensor:
    """[N, up to count] places in each row of `matches`: objects for at most `share` of them, then background.

    Where those run out, the last places are of boxes that should not count; `matches` marks them IGNORED afterwards.
    """
    luck = upload(torch.rand(matches.shape, generator=generator), matches.device)
    lucky = (luck * (matches >= 0)).topk(min(round(share * count), matches.shape[1]), 1).indices
    chosen = torch.zeros_like(matches, dtype=torch.bool).scatter_(1, lucky, True)
    matches.masked_fill_((matches >= 0) & ~chosen, IGNORED)
    return (luck + matches.clamp(max=0)).topk(min(count, matches.shape[1]), 1).indices
