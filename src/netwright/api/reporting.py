"""The call behind `netwright report`."""

import os
from pathlib import Path

from netwright.report import page
from netwright.runs.claiming import require_run
from netwright.runs.folder import REPORT


def write_report(run: str | os.PathLike[str]) -> Path:
    """Write a run's report.html again, also while the run is going, and return its path."""
    require_run(folder := Path(run))
    page.write_report(folder)
    return folder / REPORT
