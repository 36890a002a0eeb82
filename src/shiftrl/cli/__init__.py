"""The `shiftrl` command. Each subcommand imports the library only when it runs."""

import io
import sys

import typer

from shiftrl._errors import ShiftRLError
from shiftrl.cli import experiments, logs

app = typer.Typer(
    help="Find what changed between environments, and adapt a policy to a new one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(logs.explain)
app.command()(logs.fit)
app.command()(logs.adapt)
app.command()(logs.export)
app.command()(experiments.run)
app.command()(experiments.presets)
app.command()(experiments.report)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale can write θ.
    try:
        app(prog_name="shiftrl")
    except (ShiftRLError, OSError) as error:
        sys.exit(f"error: {error}")
