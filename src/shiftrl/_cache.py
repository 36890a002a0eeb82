"""Compiled programs on disk. Compiling takes longer than most of shiftrl's training."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

MOST_BYTES = 2**29
_FOLDER, _LEAST_TIME = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_lent = threading.Lock()


@contextmanager
def cached_on_disk() -> Iterator[None]:
    """Lend JAX shiftrl's folder for the enclosed work, unless JAX has a folder already."""
    before = {key: getattr(jax.config, key) for key in (_FOLDER, _LEAST_TIME)}
    if before[_FOLDER] is not None or _folder() is None or not _lent.acquire(blocking=False):
        yield
        return
    try:
        jax.config.update(_FOLDER, _folder())
        jax.config.update(_LEAST_TIME, 0.05)
        yield
    finally:
        for key, value in before.items():
            jax.config.update(key, value)
        reset_cache()
        _lent.release()


@cache
def _folder() -> str | None:
    """None if it cannot be written to, as in a read-only container."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shiftrl", "jax")
        tidy(folder)
    except (OSError, RuntimeError):
        return None
    return str(folder)


def tidy(folder: Path, most_bytes: int = MOST_BYTES) -> None:
    """Delete the oldest entries past `most_bytes`, and any that a kill has cut short.

    JAX would warn about such an entry on every read, and never replace it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stamp, entries, total = folder / ".checked", {}, 0
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.touch()
    for file in folder.glob("*-cache"):
        with suppress(FileNotFoundError):  # Another process may be tidying too.
            entries[file] = file.stat()
    for file, status in sorted(entries.items(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > most_bytes or (status.st_mtime >= checked and not _is_whole(file)):
            file.unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # Each of JAX's compressors has its own error.
        return False
