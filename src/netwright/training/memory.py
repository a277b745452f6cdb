"""Going on after the memory has run out."""

from collections.abc import Callable

from netwright.core.errors import is_out_of_memory
from netwright.nets.network import Network
from netwright.training.device import release_device_memory

_HALVINGS = 5


def persist[Result](network: Network, work: Callable[[], Result]) -> Result:
    """Does `work` with a network. While that runs out of memory, it is done again with batches of half the size."""
    for _ in range(_HALVINGS):
        try:
            return work()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        network.batch_share /= 2
        release_device_memory()
    return work()
