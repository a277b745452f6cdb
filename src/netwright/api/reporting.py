"""The call behind `netwright report`."""

import os
from pathlib import Path

from netwright.report import page
from netwright.runs.folder import REPORT
from netwright.runs.locking import require_run


def write_report(run: str | os.PathLike[str], *, pictures: bool | None = None) -> Path:
    """Write a run's report.html again, also while the run is going, and return its path. `pictures` says
    whether it shows those that the run keeps."""
    require_run(folder := Path(run))
    page.write_report(folder, pictures)
    return folder / REPORT
