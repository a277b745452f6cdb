"""The two losses that teach Guided Anchoring where its anchors lie and what shape they have."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from netwright.nets.anchors import anchors_of, centre_and_size
from netwright.nets.proposals import Rpn
from netwright.tasks.detect.targets import IGNORED, Targets, match, sample

_CENTRE, _MARGIN = 0.2, 0.5  # shares of a box's sides
_BACKGROUND_WEIGHT = 0.1


def location_targets(rpn: Rpn, maps: list[Tensor], targets: Targets) -> tuple[Tensor, Tensor]:
    """[N, cells] targets and weights. A box's centre is positive on its own level. Its margin is ignored there and on
    the levels beside it."""
    centres, sizes = centre_and_size(targets.boxes)
    octave = (sizes.prod(1).sqrt() / (rpn.spec.scales[0] * rpn.strides[0])).log2()
    own = (octave + 0.5).floor().clamp(0, len(maps) - 1)
    in_image = functional.one_hot(targets.images, len(maps[0])).float()

    def covered(level: int, objects: Tensor, share: float) -> Tensor:
        low, high = (((centres + sign * share / 2 * sizes) / rpn.strides[level]).floor() for sign in (-1, 1))
        columns, rows = (
            torch.arange(count, device=own.device) for count in (maps[level].shape[3], maps[level].shape[2])
        )
        across, down = (((at >= low[:, [i]]) & (at <= high[:, [i]])).float() for i, at in enumerate((columns, rows)))
        return torch.einsum("on,oy,ox->nyx", in_image * objects[:, None], down, across).flatten(1) > 0

    levels = range(len(maps))
    positive = torch.cat([covered(level, own == level, _CENTRE) for level in levels], 1)
    near = torch.cat([covered(level, (own - level).abs() <= 1, _MARGIN) for level in levels], 1)
    points = centre_and_size(anchors_of(maps, rpn.strides, (1.0,), (1.0,)))[0].expand(len(positive), -1, -1)
    return positive.float(), torch.where(positive, 1.0, _BACKGROUND_WEIGHT * (~near & targets.counted(points)))


def location_loss(logits: Tensor, rpn: Rpn, maps: list[Tensor], targets: Targets) -> Tensor:
    wanted, weights = location_targets(rpn, maps, targets)
    return (sigmoid_focal_loss(logits, wanted) * weights).sum() / (logits.numel() / 200)


def shape_loss(anchors: Tensor, rpn: Rpn, maps: list[Tensor], targets: Targets) -> Tensor:
    """The bounded IoU loss. Its position terms are left out, since an anchor's centre cannot move."""
    trials = anchors_of(maps, rpn.strides, rpn.spec.scales).unflatten(0, (anchors.shape[1], -1))
    matches = match(trials.expand(len(anchors), -1, -1, -1), targets, 0.7, 0.3, rescue=True)
    places = sample(matches, 256, 0.5, targets.generator)
    where = (matches >= 0).nonzero(as_tuple=True)
    ratio = centre_and_size(anchors[where])[1] / centre_and_size(targets.boxes[matches[where]])[1]
    loss = functional.smooth_l1_loss(torch.minimum(ratio, 1 / ratio), torch.ones_like(ratio), reduction="sum", beta=0.2)
    return loss / (matches.gather(1, places) != IGNORED).sum().clamp(min=1)
