"""The paper's agents and SafeRMax on tight, beside the published ratios.

python benchmarks/lifelong_returns.py [--seeds 30] [--lowest-reward 0.9]
"""

import argparse
import tomllib

import numpy as np

from shiftrl import experiments, lifelong
from shiftrl.experiments.lifelong_cells import agent, environments
from shiftrl.experiments.loading import preset_text

# Return ÷ RMax in tasks 2–15, read off the figure of Lecarpentier et al. (2021).
PUBLISHED = {
    "lrmax": 1.02,
    "lrmax-0.2": 1.49,
    "lrmax-0.1": 2.23,
    "maxqinit": 1.44,
    "lrmaxqinit": 1.47,
    "lrmaxqinit-0.1": 2.39,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument(
        "--lowest-reward", type=float, default=0.8, help="the paper has 0.8, the authors' code 0.9"
    )
    options = parser.parse_args()
    table = tomllib.loads(preset_text("tight"))
    table["scenarios"]["tight"]["draw"]["low"]["rewards"] = [options.lowest_reward] * 3
    spec = experiments.load(table)
    families = [
        [lifelong.MDP.from_gymnasium(env) for env in environments(spec, "tight", seed)]
        for seed in range(options.seeds)
    ]
    optimal = np.mean(
        [lifelong.optimal_return(task, 0.9, 10) for tasks in families for task in tasks[1:]]
    )
    means = {}
    for method in spec.methods:
        results = lifelong.run_seeds(agent(spec, method), families.__getitem__, seeds=options.seeds)
        means[method] = np.mean([result.discounted_returns[1:] for result in results])

    print(f"{'method':16}{'return':>8}{'÷ RMax':>8}{'published':>11}{'regret ÷ RMax':>15}")
    for method, mean in means.items():
        ratio, regret = mean / means["rmax"], (optimal - mean) / (optimal - means["rmax"])
        print(f"{method:16}{mean:8.3f}{ratio:8.2f}{PUBLISHED.get(method, ''):>11}{regret:15.2f}")
    print(f"{'optimal':16}{optimal:8.3f}")


if __name__ == "__main__":
    main()
