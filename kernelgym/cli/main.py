"""The `kernelgym` command: gathers the subcommands and turns errors into one line and an exit status."""

import importlib.util
import logging
import os
import sys

import typer

from kernelgym.errors import KernelgymError

app = typer.Typer(
    help="The referee for model-written GPU kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _module, _name in [
    ("eval", "eval_command"),
    ("score", "score"),
    ("prompt", "prompt"),
    ("tasks", "tasks_app"),
    ("leaderboard", "leaderboard"),
    ("leaderboard", "revoke"),
    ("report", "report"),
    ("export", "export"),
    ("serve", "serve"),
    ("power", "power"),
    ("doctor", "doctor"),
]:
    _command = importlib.util.find_spec(f"kernelgym.cli.{_module}") and getattr(
        importlib.import_module(f"kernelgym.cli.{_module}"), _name, None
    )
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_module)
    elif _command:
        app.command(_name.removesuffix("_command"))(_command)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    # The judge's own ops are small; idle OpenMP threads would spin on the cores that candidates need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    notices = logging.getLogger("kernelgym")
    notices.handlers = [logging.StreamHandler()]
    notices.setLevel(logging.INFO)
    try:
        app()
    except KernelgymError as error:
        print(f"kernelgym: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
