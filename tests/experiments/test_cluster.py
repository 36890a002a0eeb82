"""A real Ray cluster, which talks to nothing but the loopback address."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.importorskip("ray")

HEAD = """
import sys, ray
with ray.init(
    "local", num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=80_000_000,
    log_to_driver=False, _temp_dir=sys.argv[1],
) as cluster:
    print(cluster.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cluster():
    """The address of a cluster with one core and one make-believe GPU, and its environment."""
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is, statistics on or off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = os.environ | {
            "HOME": home,
            "PYTHONPATH": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds to loopback, on any system.
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        with subprocess.Popen(
            [sys.executable, "-c", HEAD, home],
            cwd=home,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, environment


def test_a_run_that_loses_a_worker_matches_a_local_one(project, cluster):
    address, environment = cluster
    project.edit("new = { best = 1 }", "new = { best = 1, noise = 1.0 }")
    project.run()

    fuse, out = project.path / "fuse", project.path / "remote"
    project.add(f"[settings.'toys:Taster']\nfuse = '{fuse}'")
    command = ["run", project.spec, "--out", out, "--ray", address, "--gpus", "0.5"]
    subprocess.run(
        [sys.executable, "-m", "shiftrl.cli", *command],
        cwd=environment["HOME"],
        env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
        timeout=300,
    )
    assert (out / "results.csv").read_bytes() == (project.out / "results.csv").read_bytes()
    # The worker that died had been running a copy of the module, which Ray carried to it.
    assert Path(fuse.read_text()).name == "toys.py"
    assert not Path(fuse.read_text()).is_relative_to(project.path)
