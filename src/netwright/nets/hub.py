"""Pretrained weights: where they come from, and getting them."""

import errno
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from netwright.core.errors import InputError
from netwright.nets.families import timm_name
from netwright.runtime.card import Pretrained

_FILE, _APACHE = "model.safetensors", "apache-2.0"
_LONGEST_WAIT = 86_400  # seconds. Users' settings may be far longer, which overflows in the hub's HTTP library.
REVISIONS = {  # all under the Apache 2.0 licence
    "mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}


def origin(source: str, file: Path | None = None) -> Pretrained:
    """Of a family or a foundation model. Without a pin, the revision is that of its `file` in the hub's cache."""
    name = timm_name(source)
    if name in REVISIONS:
        return Pretrained(name=f"timm/{name}", revision=REVISIONS[name], licence=_APACHE)
    import timm

    found = timm.get_pretrained_cfg(name)
    return Pretrained(
        name=(found and found.hf_hub_id) or f"timm/{name}",
        revision=file.parent.name if file else "main",
        licence=(found and found.license) or "see its page",
    )


def cached_weights(source: str) -> Path | None:
    wanted = origin(source)
    found = huggingface_hub.try_to_load_from_cache(wanted.name, _FILE, revision=wanted.revision)
    return Path(found) if isinstance(found, str) else None


def fetch_weights(source: str) -> Path:
    """The weights' file. The hub is contacted only if it is not in the cache."""
    wanted, constants.HF_HUB_ETAG_TIMEOUT = origin(source), min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        return cached_weights(source) or Path(
            huggingface_hub.hf_hub_download(wanted.name, _FILE, revision=wanted.revision)
        )
    except Exception as error:  # the hub's client passes on its HTTP library's errors, which vary by version
        raise InputError(f"Cannot download the pretrained weights {wanted.name}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    for each in _chain(error):
        number, status = getattr(each, "errno", None), getattr(getattr(each, "response", None), "status_code", None)
        if number in (errno.ENOSPC, errno.EDQUOT):
            return (
                f"the disk of {constants.HF_HUB_CACHE} is full. Free some of it, or set HF_HUB_CACHE to another folder."
            )
        if number in (errno.EACCES, errno.EROFS):
            return f"{constants.HF_HUB_CACHE} cannot be written to. Set HF_HUB_CACHE to another folder."
        if status == 429:
            return (
                "the hub limits the rate of downloads. Try again in five minutes, or set HF_TOKEN for a higher limit."
            )
        if status and status < 500:
            return f"the hub refused them (HTTP {status}). Check HF_TOKEN and any proxy, or give --no-pretrained."
        if status:
            return f"the hub is out of order (HTTP {status}). Try again later."
    cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "there is no network connection to huggingface.co"
    return (
        f"{cause}. Run netwright weights on a machine that has one, or start from random weights with --no-pretrained."
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
