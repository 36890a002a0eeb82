import json
import subprocess
import sys
from dataclasses import make_dataclass

import numpy as np
import pytest

import shiftrl
from shiftrl import _storage
from shiftrl.data.spaces import Choices


def test_importing_the_package_does_not_load_jax():
    code = "import sys, shiftrl; shiftrl.Trajectories, shiftrl.collect; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_every_public_name_resolves():
    assert all(getattr(shiftrl, name) is not None for name in shiftrl.__all__)


@pytest.fixture
def folder(tmp_path):
    _storage.save({"actions": (Choices(3, -1), [np.arange(3.0)])}, tmp_path / "agent")
    return tmp_path / "agent"


def test_saving_again_replaces_the_agent_whole(folder):
    actions, (numbers,) = _storage.load(folder)["actions"]
    assert (actions, numbers.tolist()) == (Choices(3, -1), [0, 1, 2])
    _storage.save(np.ones(2), folder)
    assert _storage.load(folder).tolist() == [1, 1]
    assert len(list(folder.iterdir())) == 2


def test_a_field_added_since_saving_takes_its_default(tmp_path, monkeypatch):
    def version(*fields):
        cls = make_dataclass("Settings", fields)
        monkeypatch.setitem(_storage._CLASSES, "Settings", cls)
        return cls

    _storage.save(version("old")(1), tmp_path)
    later = version("old", ("new", int, 2))
    assert _storage.load(tmp_path) == later(1, 2)


def test_other_files_are_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(shiftrl.InputError, match="not a saved agent"):
            _storage.save(1, path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"7"])
def test_a_damaged_agent_is_refused(folder, pattern, damage):
    (file,) = folder.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(shiftrl.InputError, match="damaged"):
        shiftrl.load(folder)


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "agent.json").read_text())
    (folder / "agent.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(shiftrl.InputError, match="format version 99, newer"):
        shiftrl.load(folder)
