"""Minari datasets. They need the extra `minari`."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.spaces import Vectors, read_action_space, read_observation_space
from shiftrl.data.trajectories import Trajectories

_METADATA = "metadata.json"


def is_dataset(value: object) -> bool:
    return hasattr(value, "iterate_episodes")


def names_dataset(path: Path) -> bool:
    """Whether `path` is a dataset's folder, or else looks like the id of an installed one."""
    if path.exists():
        return (path / "data" / _METADATA).is_file()
    return not path.is_absolute() and bool(re.search(r"-v\d+$", path.name))


def open_dataset(path: Path) -> Any:
    try:
        import minari
        from minari.storage import get_dataset_path
    except ModuleNotFoundError as error:
        raise InputError(f"to read {path}, `pip install 'shiftrl[minari]'`") from error
    folder = (path if path.exists() else get_dataset_path(path.as_posix())) / "data"
    if not folder.is_dir():
        raise InputError(f"{path} is neither a file nor an installed Minari dataset")
    try:
        # Minari finds missing spaces by running the code that the dataset names.
        if (
            not {"observation_space", "action_space"}
            <= json.loads((folder / _METADATA).read_bytes()).keys()
        ):
            raise ValueError("it does not state its spaces")
        return minari.MinariDataset(folder)
    except (OSError, ValueError, KeyError, AssertionError, ImportError) as error:
        raise InputError(f"cannot read the Minari dataset {path}: {error}") from error


def read_dataset(dataset: Any) -> tuple[Trajectories, list[str]]:
    """All of a dataset's episodes, and notes on them."""
    layout = read_observation_space(dataset.observation_space)
    read_action_space(dataset.action_space)
    episodes, unclosed = [], 0
    try:
        for episode in dataset.iterate_episodes():
            seen, steps = layout.encode(episode.observations), len(episode.rewards)
            if len(seen) - steps not in (0, 1):
                raise InputError(
                    f"episode {episode.id} has {len(seen)} observations for {steps} steps"
                )
            following = np.arange(1, steps + 1)
            unclosed += len(seen) == steps
            episodes.append(
                Trajectories(
                    seen[:steps],
                    episode.actions,
                    episode.rewards,
                    seen[np.minimum(following, len(seen) - 1)],
                    episode.terminations,
                    episode.truncations,
                    has_next=following < len(seen),
                    state_names=layout.names if isinstance(layout, Vectors) else None,
                    observation_space=dataset.observation_space,
                    action_space=dataset.action_space,
                )
            )
    except (InputError, OSError, KeyError) as error:
        raise InputError(f"the Minari dataset {dataset.id}: {error}") from error
    if not any(map(len, episodes)):
        raise InputError(f"the Minari dataset {dataset.id} is empty")
    note = (
        f"{dataset.id}: {unclosed} of {len(episodes)} episodes lack their last observation, "
        "so their last steps teach only the reward and termination."
    )
    notes, data = [note] if unclosed else [], Trajectories.concatenate(episodes)
    if data.has_images and getattr(dataset.storage, "jpeg_encoding", False):
        notes.append(
            f"{dataset.id}: its images were stored as JPEG, which loses detail. "
            "Record with `jpeg_encoding=False` to keep them exact."
        )
    return data, notes
