"""The `kernelgym` command: gathers the subcommands and turns errors into one line and an exit status."""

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


def main() -> None:
    try:
        app()
    except KernelgymError as error:
        print(f"kernelgym: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
