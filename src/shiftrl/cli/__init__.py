"""The `shiftrl` command. Each subcommand imports the library only when it runs."""

import sys

import typer

from shiftrl._errors import ShiftRLError
from shiftrl.cli import experiments

app = typer.Typer(
    help="Find what changed between environments, and adapt a policy to a new one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(experiments.run)
app.command()(experiments.presets)
app.command()(experiments.report)


def main() -> None:
    try:
        app(prog_name="shiftrl")
    except (ShiftRLError, OSError) as error:
        sys.exit(f"error: {error}")
