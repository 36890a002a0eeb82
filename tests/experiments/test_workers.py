"""Real worker processes. Jobs here are closures, which travel by value and import no JAX."""

import os
import random
import signal
import subprocess
import sys
import time

import filelock
import pytest

from shiftrl import experiments
from shiftrl._progress import track
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.jobs import Finished, Progress, Task

ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_dying_worker_loses_only_its_own_cell_and_keeps_its_checkpoints(project):
    def dies_once(draft, checkpoints):
        if not checkpoints.exists():
            checkpoints.mkdir(parents=True)
            (draft / "half-written").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (draft / "whole").touch()

    def talks(draft, checkpoints):
        print("An environment may print.", flush=True)

    jobs, pool = {"dies": dies_once, "talks": talks}, experiments.LocalWorkers(1)
    with RunFolder.claim(project.out, experiments.load(project.spec)) as folder:
        with pytest.raises(experiments.CellsFailedError, match="dies: its worker was ended"):
            folder.complete(jobs, pool)
        assert [cell.name for cell in project.out.glob("cells/*")] == ["talks"]
        folder.complete(jobs, pool)
    assert [file.name for file in folder.cell("dies").iterdir()] == ["whole"]
    assert not any(project.out.glob("checkpoints/*"))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_workers_share_out_the_cores_and_report_progress(tmp_path):
    def note_cores(draft, checkpoints):
        for _ in track([0], "looking"):
            draft.write_text(" ".join(map(str, os.sched_getaffinity(0))))

    cores = sorted(os.sched_getaffinity(0))
    tasks = [Task(name, note_cores, tmp_path / name, tmp_path) for name in "ab"[: len(cores)]]
    events = list(experiments.LocalWorkers().run(tasks, cells=len(tasks)))
    assert {Progress("a", "looking", 0, 1), Finished("a")} <= set(events)
    assert sorted(int(core) for task in tasks for core in task.draft.read_text().split()) == cores


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_runner(tmp_path, ending):
    script = (
        "import signal, time, filelock\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pathlib import Path\n"
        "from shiftrl.experiments import LocalWorkers, jobs\n"
        "def hold(draft, checkpoints):\n"
        "    with filelock.FileLock('busy'):\n"
        "        draft.touch()\n"
        "        time.sleep(300)\n"
        "list(LocalWorkers().run([jobs.Task('hold', hold, Path('begun'), Path())], 1))\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT) as runner:
        wait_until((tmp_path / "begun").exists)
        runner.send_signal(ending)
    with filelock.FileLock(tmp_path / "busy", timeout=60) as lock:
        assert lock.is_locked


def test_a_script_with_no_main_guard_can_use_its_own_environment(project):
    script = project.path / "script.py"
    script.write_text(
        (project.path / "toys.py").read_text()
        + "from shiftrl import experiments\n"
        + "domains = {'left': {'best': 0}, 'right': {'best': 1}}\n"
        + "spec = {'environment': 'Levers-v0', 'methods': ['__main__:Taster'], 'seeds': 1}\n"
        + "experiments.run(spec | {'sources': domains, 'targets': domains}, 'out')\n"
    )
    subprocess.run([sys.executable, script], cwd=project.path, env=ENVIRONMENT, check=True)
    assert [row["return"] for row in project.rows()] == ["5.0", "5.0"]


def test_a_sweep_that_is_killed_three_times_ends_as_an_undisturbed_one(project):
    project.edit("seeds = 2", "seeds = 20")
    project.edit("new = { best = 1 }", "new = { best = 1, noise = 1.0 }")
    project.run()
    undisturbed = (project.out / "results.csv").read_bytes()

    project.add('[settings."toys:Taster"]\npause = 0.1')
    project.out, moments = project.path / "disturbed", random.Random(0)
    command = ["-m", "shiftrl.cli", "run", project.spec, "--out", project.out, "--workers", "1"]

    def stored():
        return len(list(project.out.glob("cells/*")))

    for _ in range(3):
        before = stored()
        with subprocess.Popen([sys.executable, *command], env=ENVIRONMENT) as runner:
            wait_until(lambda before=before: stored() > before)
            time.sleep(moments.uniform(0, 0.3))
            runner.kill()

    project.pool.ran, missing = [], 40 - stored()
    project.run()
    assert len(project.pool.ran) == missing > 0
    assert (project.out / "results.csv").read_bytes() == undisturbed
