"""Agents on disk: a folder with `agent.json` for structure and a safetensors file for numbers.

Loading runs no code from the folder. It can only fill the fields of classes marked `@stored`.
"""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from shiftrl._errors import InputError
from shiftrl._files import drafts_in, write_atomically
from shiftrl._migration import Node, from_version_1

FORMAT_VERSION = 2
MANIFEST = "agent.json"

Class = TypeVar("Class", bound=type)
_ARRAYS_FILE = re.compile(r"arrays-[0-9a-f]{12}\.safetensors")
_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[Class], Class]:
    """Let a dataclass be saved. `tag` and the names of its fields are part of the format."""

    def register(cls: Class) -> Class:
        # A module that is reloaded defines the same class again.
        if repr(_CLASSES.get(tag, cls)) != repr(cls):
            raise TypeError(f"the tag {tag!r} belongs to {_CLASSES[tag]}, so {cls} cannot have it")
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Write `value` to the folder `path`. An agent replaces an agent, and a policy a policy."""
    folder = Path(path).expanduser()
    arrays: dict[str, np.ndarray] = {}
    content = _encode(value, "", arrays)
    _refuse_to_replace(folder, content)
    numbers = safetensors.numpy.save(arrays)
    checksum = _checksum(content, numbers)

    # The manifest goes last and names its own arrays, so an interrupted save keeps the old agent.
    current = _arrays_file(folder, checksum)
    write_atomically(current, numbers)
    manifest = {"format_version": FORMAT_VERSION, "checksum": checksum, "content": content}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1))
    for file in folder.iterdir():
        if _ARRAYS_FILE.fullmatch(file.name) and file != current:
            file.unlink()
    for draft in drafts_in(folder):
        draft.unlink()


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. The classes in it must have been imported."""
    folder = Path(path).expanduser()
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a saved agent: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {version}, newer than this "
                f"shiftrl reads ({FORMAT_VERSION}); upgrade shiftrl"
            )
        numbers = _arrays_file(folder, manifest["checksum"]).read_bytes()
        if _checksum(manifest["content"], numbers) != manifest["checksum"]:
            raise ValueError("its checksum does not match")
        return _build(_decode(manifest["content"], safetensors.numpy.load(numbers)))
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"the agent in {folder} is damaged: {error}") from error


def _refuse_to_replace(folder: Path, content: Any) -> None:
    others = [file for file in folder.glob("[!.]*") if not _ARRAYS_FILE.fullmatch(file.name)]
    if not (others or folder.is_file()):
        return
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        _, _, held = (manifest[key] for key in ("format_version", "checksum", "content"))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} exists and is not a saved agent; choose another path") from None
    if _kind(held) != _kind(content):
        raise InputError(
            f"{folder} holds {_kind(held)}, which {_kind(content)} would replace; "
            "choose another path"
        )


def _kind(content: Any) -> str:
    name = content.get("tag", content.get("class")) if isinstance(content, dict) else None
    return "a policy" if str(name).lower().endswith("policy") else "an agent"


def _arrays_file(folder: Path, checksum: str) -> Path:
    return folder / f"arrays-{int(checksum[:12], 16):012x}.safetensors"


def _checksum(content: object, numbers: bytes) -> str:
    return hashlib.sha256(json.dumps(content).encode() + numbers).hexdigest()


def _encode(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """Plain values for JSON. Each array goes to `arrays`, named by the way that leads to it."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if hasattr(value, "__array__") and hasattr(value, "dtype"):
        name = path.lstrip(".") or "value"
        arrays[name] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), path, arrays)}
    if isinstance(value, Mapping):
        return {"mapping": _encode(list(map(list, value.items())), path, arrays)}
    if type(value) not in _TAGS:
        name = type(value).__name__
        raise InputError(f"cannot save a {name}: only shiftrl's own classes are stored")
    fields = {
        field.name: _encode(getattr(value, field.name), f"{path}.{field.name}", arrays)
        for field in dataclasses.fields(value)
    }
    return {"tag": _TAGS[type(value)], "fields": fields}


def _decode(content: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`content` as Python's containers, with a `Node` of the present format for each object."""
    match content:
        case list():
            return [_decode(item, arrays) for item in content]
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"mapping": pairs}:
            return dict(_decode(pairs, arrays))
        case {"fields": dict(fields)}:
            fields = {name: _decode(item, arrays) for name, item in fields.items()}
            if "class" in content:
                return from_version_1(content["class"], fields)
            return Node(content["tag"], fields)
    return content


def _build(node: Any) -> Any:
    match node:
        case list() | tuple():
            return type(node)(map(_build, node))
        case dict():
            return {key: _build(item) for key, item in node.items()}
        case Node(tag, fields):
            if tag not in _CLASSES:
                raise ValueError(f"it holds the unknown tag {tag!r}")
            value: Any = object.__new__(_CLASSES[tag])
            for name in sorted(fields.keys() ^ {each.name for each in dataclasses.fields(value)}):
                problem = "has the unknown" if name in fields else "lacks the"
                raise ValueError(f"its {tag} {problem} field {name!r}")
            for name, item in fields.items():
                object.__setattr__(value, name, _build(item))
            return value
    return node
