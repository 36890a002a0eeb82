"""Wall time of one sweep with one worker on one core, and with two workers on two cores.

    python benchmarks/workers.py [--preset moving-goal] [--seeds 4]

An untimed run of one seed first fills the compilation cache. Linux only. Run it on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def sweep(arguments: list[str], cores: list[int], out: Path) -> float:
    """Seconds for the whole command, from starting Python to the finished report."""
    os.sched_setaffinity(0, cores)
    began = time.perf_counter()
    command = [sys.executable, "-m", "shiftrl.cli", "run", *arguments, "--out", out]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="moving-goal")
    parser.add_argument("--seeds", default="4")
    parser.add_argument("--methods", default="adarl,adarl-no-masks,oracle,pooled")
    options = parser.parse_args()
    arguments = [options.preset, "--methods", options.methods, "--seeds"]
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        sweep([*arguments, "1"], cores[:2], root / "warm-up")
        one, two = (
            sweep([*arguments, options.seeds], cores[:count], root / f"timed-{count}")
            for count in (1, 2)
        )
        print(f"one worker {one:.0f} s, two {two:.0f} s, {one / two:.2f}× as fast")
        distinct = {file.read_bytes() for file in root.glob("timed-*/results.csv")}
        print("results.csv is", "the same in both" if len(distinct) == 1 else "DIFFERENT")


if __name__ == "__main__":
    main()
