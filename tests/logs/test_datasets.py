import json

import numpy as np
import pytest
from gymnasium import spaces

from shiftrl import InputError
from shiftrl.data.logs import read_logs

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create(observations_per_episode):
        def episode(start):
            level = start + np.arange(observations_per_episode, dtype=np.float32)
            return minari.data_collector.EpisodeBuffer(
                observations={"level": level[:, None], "tip": np.stack([-level, level], 1)},
                actions=np.array([[0.5], [-0.5]], np.float32),
                rewards=[1.0, 2.0],
                terminations=[False, start == 0],
                truncations=[False, False],
            )

        parts = {"level": spaces.Box(-99, 99, (1,)), "tip": spaces.Box(-99, 99, (2,))}
        return minari.create_dataset_from_buffers(
            "plant/old-v0",
            [episode(0), episode(10)],
            observation_space=spaces.Dict(parts),
            action_space=spaces.Box(-1, 1, (1,)),
        )

    return create


def test_a_dataset_is_read_as_an_object_an_id_or_a_folder(create, tmp_path):
    for source in (create(3), "plant/old-v0", tmp_path / "plant" / "old-v0"):
        (data,) = read_logs(source).values()
        assert data.names == ("level", "tip_0", "tip_1")
        assert data.observations[:, 0].tolist() == [0, 1, 10, 11]
        assert data.next_observations[:, 1].tolist() == [-1, -2, -11, -12]
        assert data.terminations.tolist() == [False, True, False, False]
        assert data.episode_starts.tolist() == [True, False, True, False]
    with pytest.raises(InputError, match="nor an installed Minari dataset"):
        read_logs("plant/new-v0")


def test_episodes_without_their_last_observation_are_noted(create):
    logs = read_logs(create(2))
    assert logs["plant/old-v0"].has_next.tolist() == [True, False, True, False]
    assert "2 of 2 episodes lack their last observation" in logs.notes[0]


def test_a_dataset_that_would_have_to_make_its_environment_is_refused(create, tmp_path):
    create(3)
    path = tmp_path / "plant" / "old-v0" / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="does not state its spaces"):
        read_logs("plant/old-v0")


@pytest.mark.parametrize("lossy", [True, False])
def test_images_stored_as_jpeg_are_noted(create, lossy):
    frames = np.random.default_rng(0).integers(256, size=(3, 40, 40, 3), dtype=np.uint8)
    episode = minari.data_collector.EpisodeBuffer(
        observations=frames,
        actions=np.array([0, 1]),
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    dataset = minari.create_dataset_from_buffers(
        "game/old-v0",
        [episode],
        observation_space=spaces.Box(0, 255, (40, 40, 3), np.uint8),
        action_space=spaces.Discrete(2),
        jpeg_encoding=lossy,
    )
    logs = read_logs(dataset)
    assert np.array_equal(logs["game/old-v0"].observations, frames[:2]) != lossy
    assert any("JPEG" in note for note in logs.notes) == lossy
