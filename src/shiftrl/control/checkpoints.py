"""Keeping the state of long trainings on disk, so that a killed run goes on where it stopped."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import PyTree

from shiftrl._errors import InputError
from shiftrl._files import write_atomically

_files: ContextVar[Iterator[Path] | None] = ContextVar("checkpoint files", default=None)


@contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    """Give each enclosed training, in order, a file in `folder`. A rerun must do the same work."""
    token = _files.set(folder / f"training-{index}.safetensors" for index in itertools.count())
    try:
        yield
    finally:
        _files.reset(token)


def next_file() -> Path | None:
    """The file of the training that now begins, if checkpoints are being kept."""
    files = _files.get()
    return None if files is None else next(files)


def save(path: Path, state: PyTree) -> None:
    leaves = {str(index): np.array(leaf) for index, leaf in enumerate(jax.tree.leaves(state))}
    write_atomically(path, safetensors.numpy.save(leaves))


def restore(path: Path, like: PyTree) -> PyTree:
    """What `save` wrote from a tree with the structure and the shapes of `like`."""
    fresh, structure = jax.tree.flatten(like)
    try:
        stored = safetensors.numpy.load(path.read_bytes())
        leaves = [stored[str(index)].copy() for index in range(len(stored))]
        if list(map(np.shape, leaves)) != list(map(np.shape, fresh)):
            raise ValueError("it is from another training")
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"the checkpoint {path} cannot be used ({error}); delete it to train afresh"
        ) from error
    return jax.tree.unflatten(structure, leaves)
