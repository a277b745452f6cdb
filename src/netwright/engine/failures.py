"""Failures that end one candidate."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from netwright.core.errors import NO_MEMORY, NetwrightError, UnconvertibleError, is_out_of_memory

_LOG = logging.getLogger(__name__)


class CandidateError(NetwrightError):
    """One candidate cannot go on. The search can."""

    @property
    def out_of_memory(self) -> bool:
        """Then it may do well elsewhere, or later."""
        return bool(NO_MEMORY.search(str(self)))


@contextmanager
def failing_as(activity: str) -> Iterator[None]:
    try:
        yield
    except UnconvertibleError as error:
        raise CandidateError(str(error)) from error
    except NetwrightError, OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        cause = "out of memory" if is_out_of_memory(error) else f"{type(error).__name__}: {error}"
        _LOG.warning("%s failed", activity, exc_info=True)
        raise CandidateError(f"{activity} failed: {cause}") from error
