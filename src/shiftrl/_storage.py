"""Agents on disk: a folder with `agent.json` for structure and a safetensors file for numbers.

Loading runs no code from the folder. It can only fill the fields of classes marked `@stored`.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from shiftrl._errors import InputError
from shiftrl._files import write_atomically

FORMAT_VERSION = 1
MANIFEST = "agent.json"

Class = TypeVar("Class", bound=type)
_CLASSES: dict[str, type] = {}


def stored(cls: Class) -> Class:
    """Let a dataclass be saved. Its name and its fields' names become part of the format."""
    _CLASSES[cls.__name__] = cls
    return cls


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Write `value` to the folder `path`, replacing an agent there but nothing else."""
    folder = Path(path)
    occupied = folder.is_file() or any(
        not file.match("arrays-*.safetensors") for file in folder.glob("[!.]*")
    )
    if occupied and not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a saved agent; choose another path")

    arrays: dict[str, np.ndarray] = {}
    content = _encode(value, arrays)
    numbers = safetensors.numpy.save(arrays)
    checksum = _checksum(content, numbers)
    # The manifest goes last and names its own arrays, so an interrupted save keeps the old agent.
    current = _arrays_file(folder, checksum)
    write_atomically(current, numbers)
    manifest = {"format_version": FORMAT_VERSION, "checksum": checksum, "content": content}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1))
    for outdated in set(folder.glob("arrays-*.safetensors")) - {current}:
        outdated.unlink()


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. The classes in it must have been imported."""
    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a saved agent: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {manifest['format_version']}, newer than this "
                f"shiftrl reads ({FORMAT_VERSION}); upgrade shiftrl"
            )
        numbers = _arrays_file(folder, manifest["checksum"]).read_bytes()
        if _checksum(manifest["content"], numbers) != manifest["checksum"]:
            raise ValueError("its checksum does not match")
        return _decode(manifest["content"], safetensors.numpy.load(numbers))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"the agent in {folder} is damaged: {error}") from error


def _arrays_file(folder: Path, checksum: str) -> Path:
    return folder / f"arrays-{int(checksum[:12], 16):012x}.safetensors"


def _checksum(content: object, numbers: bytes) -> str:
    return hashlib.sha256(json.dumps(content).encode() + numbers).hexdigest()


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__array__") and hasattr(value, "dtype"):
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"mapping": [_encode(list(pair), arrays) for pair in value.items()]}
    cls = type(value)
    name = cls.__name__
    if _CLASSES.get(name) is not cls or not dataclasses.is_dataclass(value):
        raise InputError(f"cannot save a {name}: only shiftrl's own classes are stored")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {"class": name, "fields": {key: _encode(item, arrays) for key, item in fields.items()}}


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"mapping": pairs}:
            return dict(_decode(pairs, arrays))
        case {"class": name, "fields": fields}:
            value: Any = object.__new__(_CLASSES[name])
            for field in dataclasses.fields(value):
                # A class may gain a field with a default, and what is stored still opens.
                if field.name in fields or field.default is dataclasses.MISSING:
                    object.__setattr__(value, field.name, _decode(fields[field.name], arrays))
                else:
                    object.__setattr__(value, field.name, field.default)
            return value
    return node
