"""The `netwright` command, run in this process."""

import contextlib
import io
import sys
from types import SimpleNamespace
from unittest.mock import patch

from netwright.cli.main import main


def cli(*arguments, code=0, cwd="."):
    out, errors = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["netwright", *map(str, arguments)]),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
    ):
        try:
            main()
        except SystemExit as end:
            assert (end.code or 0) == code, errors.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=errors.getvalue())


def refusal(*arguments, **options):
    done = cli(*arguments, code=2, **options)
    (message,) = [line for line in done.stderr.splitlines() if not line.startswith("[")]
    assert not done.stdout
    return message
