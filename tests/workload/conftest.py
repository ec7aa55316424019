import logging
import sys

import pytest

from kernelgym.cli.main import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the `kernelgym` command; returns its exit status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(logging.getLogger("kernelgym"), "handlers", [])
        monkeypatch.setattr(sys, "argv", ["kernelgym", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", sys.path.copy())
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    return run
