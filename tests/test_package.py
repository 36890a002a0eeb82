import ast
import json
import subprocess
import sys
from dataclasses import make_dataclass
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import shiftrl
from shiftrl import _storage
from shiftrl.data.spaces import DiscreteActions


def test_importing_the_package_does_not_load_jax():
    code = "import sys, shiftrl; shiftrl.Trajectories, shiftrl.collect; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


LAYERS = [
    "cli",
    "report",
    "experiments",
    "methods",
    "perception",
    "model",
    "control",
    "lifelong",
    "envs",
    "data",
]


def imports():
    """Each module's imports from the package, those within functions too."""
    root, found = Path(shiftrl.__file__).parent, {}
    for file in root.rglob("*.py"):
        parts = file.relative_to(root.parent).with_suffix("").parts
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        found[".".join(parts).removesuffix(".__init__")] = [
            (f"{node.module}.{alias.name}", node.module)
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("shiftrl")
            for alias in node.names
        ]
    return {
        module: {name if name in found else home for name, home in pairs}
        for module, pairs in found.items()
    }


def test_imports_point_down_the_layers():
    place = {f"shiftrl.{layer}": index for index, layer in enumerate(LAYERS)}

    def depth(module):
        return place.get(".".join(module.split(".")[:2]), len(LAYERS))

    for module, names in imports().items():
        if module != "shiftrl":
            assert not [name for name in names if depth(name) < depth(module)], module


def test_no_imports_form_a_cycle():
    graph = imports()
    assert "shiftrl.experiments.spec" in graph["shiftrl.experiments.transfer"]
    TopologicalSorter(graph).prepare()


def test_every_public_name_resolves():
    assert all(getattr(shiftrl, name) is not None for name in shiftrl.__all__)


@pytest.fixture
def folder(tmp_path):
    _storage.save({"actions": (DiscreteActions((3,), (-1,)), [np.arange(3.0)])}, tmp_path / "agent")
    return tmp_path / "agent"


def test_saving_again_replaces_the_agent_whole(folder):
    actions, (numbers,) = _storage.load(folder)["actions"]
    assert (actions, numbers.tolist()) == (DiscreteActions((3,), (-1,)), [0, 1, 2])
    _storage.save(np.ones(2), folder)
    assert _storage.load(folder).tolist() == [1, 1]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["rate", "size"], "lacks the field 'size'"), ([], "unknown field 'rate'")],
)
def test_a_missing_or_unknown_field_is_never_a_default(tmp_path, monkeypatch, fields, message):
    monkeypatch.setattr(_storage, "_CLASSES", {})
    old = _storage.stored("settings")(make_dataclass("Settings", ["rate"]))
    _storage.save(old(0.5), tmp_path)
    _storage.stored("settings")(
        make_dataclass("Settings", [(name, float, 0.99) for name in fields])
    )
    with pytest.raises(shiftrl.InputError, match=message):
        _storage.load(tmp_path)


def test_two_classes_cannot_share_a_tag():
    with pytest.raises(TypeError, match="'discrete-actions' belongs to"):
        _storage.stored("discrete-actions")(make_dataclass("DiscreteActions", ["count"]))


def test_arrays_are_named_by_their_fields(tmp_path):
    _storage.save(shiftrl.Trajectories([[1.0]], [0], [2.0], [[3.0]]), tmp_path)
    (file,) = tmp_path.glob("*.safetensors")
    assert safetensors.numpy.load_file(file)["next_observations"].tolist() == [[3.0]]


def test_a_tilde_is_the_home_folder_and_killed_saves_are_swept_up(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "x").mkdir()
    for name in (f".agent.json.{'0a' * 16}.tmp", ".mine.tmp"):
        (tmp_path / "x" / name).touch()
    _storage.save(7, "~/x")
    assert _storage.load("~/x") == 7
    assert [file.name for file in (tmp_path / "x").glob(".*")] == [".mine.tmp"]


@pytest.mark.parametrize("manifest", ['{"name": "my agent"}', "[]", "not JSON"])
def test_someone_elses_agent_is_left_alone(tmp_path, manifest):
    (tmp_path / "agent.json").write_text(manifest)
    with pytest.raises(shiftrl.InputError, match="not a saved agent"):
        _storage.save(1, tmp_path)
    assert (tmp_path / "agent.json").read_text() == manifest


def test_someone_elses_arrays_outlive_a_save(folder):
    (folder / "arrays-mine.safetensors").write_text("mine")
    _storage.save(1, folder)
    assert (folder / "arrays-mine.safetensors").read_text() == "mine"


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
