"""Starting from a delivered model's weights, with its classes or with others."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.files import read_bytes
from netwright.data.known import respelt
from netwright.nets.foundation import TRANSFORMER
from netwright.nets.network import IDENTITIES, Builder, Network
from netwright.runtime.card import CARD, WEIGHTS, Card
from netwright.training.packing import copied, unpack


def delivered_weights(folder: Path) -> dict[str, Tensor]:
    if Card.read(folder / CARD).export:
        raise InputError(f"{folder} is an export, which has no weights to train. Give the model that it was made from.")
    try:
        return unpack(read_bytes(folder / WEIGHTS, most=1 << 40))
    except SafetensorError, InputError:
        raise InputError(f"{folder / WEIGHTS} is missing or damaged. Copy the whole model folder again.") from None


def delivered_network(folder: Path) -> Network:
    """On the CPU, and ready to predict."""
    card, weights = Card.read(folder / CARD), delivered_weights(folder)
    network = Builder(len(card.classes) or len(weights.get(f"{IDENTITIES}.weight", [0]))).build(card.architecture)
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"{folder / WEIGHTS} does not fit {CARD}. Copy the whole model folder again.") from None
    return network.requires_grad_(False)


def transferred(folder: Path, architecture: Architecture, classes: Sequence[str]) -> dict[str, Tensor]:
    """The tensors of the model in `folder` that suit `architecture`. A class keeps its rows if it keeps its name."""
    card, network = Card.read(folder / CARD), delivered_network(folder)
    if architecture.foundation:
        network.get_submodule(TRANSFORMER).resize(architecture.size, architecture.foundation.zoom)  # type: ignore[operator]
    old = network.state_dict()
    new, more = (copied(Builder(len(classes) + extra).build(architecture).state_dict()) for extra in (0, 1))
    pairs = [
        (i, card.classes.index(name)) for i, name in enumerate(respelt(classes, card.classes)) if name in card.classes
    ]
    ours, theirs = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    kept = {}
    for name, tensor in new.items():
        if name not in old or name.startswith(IDENTITIES) or old[name].shape[1:] != tensor.shape[1:]:
            continue
        if tensor.shape == more[name].shape and tensor.shape == old[name].shape:
            kept[name] = old[name]
        elif tensor.shape != more[name].shape and card.architecture.head.kind == architecture.head.kind:
            each, kind = len(more[name]) - len(tensor), architecture.head.kind
            lead = len(tensor) - each * len(classes)  # the background's row
            target, source = (_by_class(rows[lead:], each, kind) for rows in (tensor, old[name]))
            tensor[:lead], target[ours] = old[name][:lead], source[theirs]
            kept[name] = tensor
    return kept


def _by_class(rows: Tensor, each: int, head: str) -> Tensor:
    """A view as [classes, each, ...]. RetinaNet's rows go anchor by anchor."""
    return rows.unflatten(0, (each, -1)).transpose(0, 1) if head == "retina" else rows.unflatten(0, (-1, each))
