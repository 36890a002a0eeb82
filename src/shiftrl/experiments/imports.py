"""The user's own code, named in a spec as `module:attribute`."""

import hashlib
import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from shiftrl._errors import InputError
from shiftrl.experiments.jobs import cause_of
from shiftrl.experiments.text import suggestion

_searched: set[Path] = set()


def module_of(reference: str, folders: Sequence[Path]) -> ModuleType:
    """Import the module that `reference` names, from `folders` or from the installed packages."""
    name = reference.partition(":")[0]
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is not a module's name; write my_file:name for my_file.py")
    # The folders stay on the path: the module may import its neighbours later, and workers must.
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
    _searched.update(folders)
    invalidate_caches()
    try:
        return import_module(name)
    except Exception as error:
        raise InputError(f"cannot import {name!r}: {cause_of(error)}") from error


def resolve(reference: str, folders: Sequence[Path]) -> Any:
    """The function or class that `reference` names."""
    module, name = module_of(reference, folders), reference.partition(":")[2]
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(
            f"{module.__name__} has no function or class {name!r}; {suggestion(name, public)}"
        )
    return getattr(module, name)


def own_modules() -> list[Path]:
    """The files and package folders that have been imported from the user's folders."""
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    places = {
        Path(place)
        for spec in specs
        if spec is not None and spec.name != "shiftrl"
        for place in spec.submodule_search_locations or [spec.origin or ""]
    }
    return sorted(
        place
        for place in places
        if place.parent in _searched and (place.is_dir() or place.suffix == ".py")
    )


def checksums(settings: Any) -> dict[str, str]:
    """A checksum of the file of each imported module that `settings` refer to, at any depth."""
    if isinstance(settings, dict | list):
        parts = settings.values() if isinstance(settings, dict) else settings
        return {name: value for part in parts for name, value in checksums(part).items()}
    if not isinstance(settings, str) or ":" not in settings:
        return {}
    name = settings.partition(":")[0]
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    # The calling script also holds the seeds and methods, which may grow between runs.
    if name == "__main__" or not file.is_file():
        return {}
    return {name: hashlib.sha256(file.read_bytes()).hexdigest()[:12]}
