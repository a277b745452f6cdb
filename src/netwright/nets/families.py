"""The pretrained networks that backbones are cut from. All their weights are under the Apache 2.0 licence."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from netwright.core.errors import InputError


@dataclass(frozen=True)
class Family:
    timm_name: str
    depths: tuple[int, int, int, int]  # removable blocks at strides 4, 8, 16 and 32
    effort: float  # the time of a training step on a CPU, relative to mobilenetv4's


FAMILIES = {
    "mobilenetv4": Family("mobilenetv4_conv_small.e2400_r224_in1k", (0, 0, 5, 5), 1.0),
    "mobilenetv3": Family("mobilenetv3_small_100.lamb_in1k", (0, 1, 3, 2), 0.8),
    "mobilenetv2": Family("mobilenetv2_100.ra_in1k", (1, 2, 5, 2), 2.6),
    "resnet18": Family("resnet18.a1_in1k", (2, 1, 1, 1), 2.8),
    "resnet50": Family("resnet50.a1_in1k", (2, 3, 5, 2), 9.0),
}
_FILE = "model.safetensors"


def cached_weights(family: str) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(f"timm/{FAMILIES[family].timm_name}", _FILE)
    return Path(found) if isinstance(found, str) else None


def fetch_weights(family: str) -> Path:
    """The weights' file. The hub is contacted only if it is not in the cache."""
    repository = f"timm/{FAMILIES[family].timm_name}"
    try:
        return cached_weights(family) or Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client passes on its HTTP library's errors, which vary by version
        raise InputError(
            f"Cannot download the pretrained weights {repository} from huggingface.co ({type(error).__name__}). "
            "Check the network, or start from random weights with --no-pretrained."
        ) from error
