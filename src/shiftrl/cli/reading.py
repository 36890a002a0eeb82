"""The options that say how to read a log, for every command that takes one."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

from typer import Option


def _column(text: str, *flags: str) -> Any:
    return Option(*flags, metavar="COLUMN", help=text, show_default=False)


def _options(
    domain: Annotated[str | None, _column("The column that names the domain.")] = None,
    episode: Annotated[str | None, _column("The column that names the episode.")] = None,
    step: Annotated[str | None, _column("The column that counts steps.")] = None,
    time: Annotated[str | None, _column("The column of times, as numbers or dates.")] = None,
    action: Annotated[list[str] | None, _column("An action's column; repeat for several.")] = None,
    reward: Annotated[
        str | None,
        Option(metavar="COLUMN|FORMULA", help="A column, or such as '-abs(level - goal)'."),
    ] = None,
    terminated: Annotated[str | None, _column("The column that marks true endings.")] = None,
    truncated: Annotated[str | None, _column("The column that marks episodes cut short.")] = None,
    state: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]COLUMN", help="A state's column; repeat. Default: all the others."),
    ] = None,
    inputs: Annotated[
        list[str] | None, _column("A setpoint, a load or the like; repeat for several.", "--input")
    ] = None,
    ignore: Annotated[list[str] | None, _column("A column to leave out; repeat for more.")] = None,
    header: Annotated[
        str | None, Option(metavar="A,B,...", help="The columns' names, for a file that has none.")
    ] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text files.")] = "utf-8",
) -> None:
    """Only its signature is used."""


def reads_logs(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` those options. Its first argument gets them as `read_logs` takes them."""
    _, *own = signature(command).parameters.values()
    shared = signature(_options).parameters

    @wraps(command)
    def wrapped(**given: Any) -> None:
        reading = {name: value for name in shared if (value := given.pop(name))}
        if "header" in reading:
            reading["header"] = [name.strip() for name in reading["header"].split(",")]
        if pairs := [state.partition("=") for state in reading.pop("state", ())]:
            reading["states"] = {name: column or name for name, _, column in pairs}
        command(reading, **given)

    wrapped.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return wrapped
