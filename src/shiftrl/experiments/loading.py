"""Reading specs from presets, TOML files and mappings."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shiftrl._errors import InputError
from shiftrl.experiments import lifelong, stream, transfer
from shiftrl.experiments.spec import Experiment
from shiftrl.experiments.text import suggestion

KINDS: dict[str, type[Experiment]] = {
    "transfer": transfer.Spec,
    "lifelong": lifelong.Spec,
    "stream": stream.Spec,
}
"""Each has its work in `experiments/KIND_cells.py` and its sections in `report/KIND.py`."""

PRESETS = {file.stem: file for file in Path(__file__).with_name("presets").glob("*.toml")}

Source = str | os.PathLike[str] | Mapping[str, Any]


def load(
    source: Source,
    *,
    seeds: int | None = None,
    methods: Sequence[str] | None = None,
    source_budgets: Sequence[int] | None = None,
) -> Experiment:
    """The spec in a preset, a TOML file or a mapping. The other arguments replace its own."""
    lists = {"methods": methods, "source_budgets": source_budgets}
    overrides: dict[str, Any] = {key: list(each) for key, each in lists.items() if each is not None}
    if seeds is not None:
        overrides["seeds"] = seeds
    if isinstance(source, Mapping):
        return parse({**source, **overrides})

    given = os.fspath(source)
    file = PRESETS.get(given, Path(given))
    if not file.is_file():
        if file.suffix == ".toml":
            raise InputError(f"the file {given} does not exist")
        raise InputError(f"{given!r} is no preset or file; {suggestion(given, sorted(PRESETS))}")
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        home = None if given in PRESETS else file.resolve().parent
        return parse({"name": file.stem, **table, **overrides}, home)
    except UnicodeDecodeError as error:
        raise InputError(f"{given} is not UTF-8 text, as TOML must be; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{given} is not valid TOML: {error}") from error
    except InputError as error:
        raise InputError(f"{given}: {error}") from error


def parse(table: Mapping[str, Any], home: Path | None = None) -> Experiment:
    """Validate a spec. `home` is the folder of its file."""
    kind = table.get("kind", "transfer")
    if str(kind) not in KINDS:
        raise InputError(f"unknown kind {kind!r}; {suggestion(str(kind), KINDS)}")
    try:
        spec = KINDS[kind](**{**table, "kind": kind})
    except ValidationError as error:
        raise InputError(describe(error)) from error
    spec._home = home
    return spec


def describe(error: ValidationError) -> str:
    """Each problem after the dotted key at which it was found."""
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "this key is required"
        elif problem["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, got {problem['input']!r}"
        key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise InputError(f"unknown preset {name!r}; {suggestion(name, sorted(PRESETS))}")
    return PRESETS[name].read_text(encoding="utf-8")


def preset_descriptions() -> dict[str, str]:
    return {name: tomllib.loads(preset_text(name))["description"] for name in sorted(PRESETS)}
