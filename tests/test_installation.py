"""shiftrl among a user's own settings, folders and processes."""

import os
import subprocess
import sys
import tomllib
import zlib

import pytest

from shiftrl import InputError, _cache, experiments

EVALUATE = """
import gymnasium, jax, shiftrl
before = dict(jax.config.values)
shiftrl.AdaRL
shiftrl.evaluate(lambda _: 0, gymnasium.make("shiftrl/PendulumGain-v0", max_episode_steps=2), 1)
assert before.items() <= jax.config.values.items()
"""


def run(code, **settings):
    """Returns what was printed. Any warning is an error."""
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    settings = os.environ | {key: str(value) for key, value in settings.items()}
    return subprocess.check_output(command, env=settings, text=True, timeout=120)


def test_programs_are_cached_and_jax_is_left_as_it_was(tmp_path):
    run(EVALUATE, XDG_CACHE_HOME=tmp_path)
    assert list(tmp_path.glob("shiftrl/jax/*-cache"))


def test_it_runs_with_no_folder_to_cache_in(tmp_path):
    (tmp_path / "file").touch()
    # This locator serves only notebooks, so Numba finds no place for a cache.
    settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert run(f"{EVALUATE}print('ran')", XDG_CACHE_HOME=tmp_path / "file", **settings) == "ran\n"


def test_the_cache_is_bounded_and_loses_entries_that_were_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "decompress_executable", zlib.decompress)
    whole = zlib.compress(b"program")
    for time, (name, content) in enumerate({"old": whole, "new": whole, "cut": whole[:-3]}.items()):
        (tmp_path / f"{name}-cache").write_bytes(content)
        os.utime(tmp_path / f"{name}-cache", (time, time))
    _cache.tidy(tmp_path, most_bytes=2 * len(whole))
    assert [file.name for file in tmp_path.glob("*-cache")] == ["new-cache"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_environment_works_or_says_why_it_cannot():
    code = """
import gymnasium, jax, shiftrl, warnings
warnings.simplefilter("ignore")
for attempt in range(2):
    makers = [lambda: gymnasium.make("shiftrl/PendulumGain-v0")]
    try:
        print(gymnasium.vector.AsyncVectorEnv(makers, context="fork").reset()[0].shape, flush=True)
    except shiftrl.InputError as error:
        print(error)
    jax.numpy.ones(1).block_until_ready()
"""
    worked, refused = run(code).splitlines()
    assert worked == "(1, 3)"
    assert 'context="spawn"' in refused


def test_ray_is_never_asked_for_a_cluster_of_its_own(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    for address in ("local", "auto"):
        with pytest.raises(InputError, match="a running Ray cluster"):
            experiments.RayCluster(address)


def test_a_preset_is_printed_as_utf_8_on_any_console():
    settings = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "shiftrl.cli", "presets", "cartpole-pixels-gain"]
    printed = subprocess.check_output(command, env=settings)
    assert "32×32" in tomllib.loads(printed.decode())["description"]
