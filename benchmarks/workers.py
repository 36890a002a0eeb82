"""Wall time of one sweep with one worker on one core, and with two workers on two cores.

    python benchmarks/workers.py [--preset moving-goal] [--seeds 4]

Each timing starts from an empty compilation cache, and then repeats with the cache that it left.
Linux only. Run it on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def sweep(arguments: list[str], cores: list[int], cache: Path, out: Path) -> float:
    """Seconds for the whole command, from starting Python to the finished report."""
    os.sched_setaffinity(0, cores)
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "shiftrl.cli", "run", *arguments, "--out", out],
        env=os.environ | {"XDG_CACHE_HOME": str(cache)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="moving-goal")
    parser.add_argument("--seeds", default="4")
    parser.add_argument("--methods", default="adarl,adarl-no-masks,oracle,pooled")
    options = parser.parse_args()
    arguments = [options.preset, "--seeds", options.seeds, "--methods", options.methods]
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for state in ("cold", "warm"):
            one, two = (
                sweep(arguments, cores[:count], root / f"cache-{count}", root / f"{state}-{count}")
                for count in (1, 2)
            )
            print(f"{state}: one worker {one:.0f} s, two {two:.0f} s, {one / two:.2f}× as fast")
        distinct = {file.read_bytes() for file in root.glob("*/results.csv")}
        print("results.csv is", "the same in all four runs" if len(distinct) == 1 else "DIFFERENT")


if __name__ == "__main__":
    main()
