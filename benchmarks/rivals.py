"""Evidence that PNN and PSM work, in the settings that they were made for.

python benchmarks/rivals.py pnn [--seeds 3]                       PNN against learning from scratch
python benchmarks/rivals.py psm [--seeds 3] [--out runs/rivals]   PSM against pooled on false-clue
"""

import argparse
import tomllib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from shiftrl import experiments
from shiftrl.control.evaluation import evaluate
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain
from shiftrl.experiments.building import environments
from shiftrl.experiments.loading import preset_text
from shiftrl.experiments.results import Results
from shiftrl.methods.pnn import PNN, TARGET_LEARNER

AMPLE_BUDGETS = [1_280, 2_560, 5_120, 10_240]
SCRATCH_RATES = [1e-3, 3e-3]


def run(preset: str, out: Path, **changes: object) -> Results:
    table = tomllib.loads(preset_text(preset)) | changes
    return Results.read(experiments.run(table, out / preset))


def mean_returns(results: Results, method: str, targets: list[str], budget: int) -> np.ndarray:
    """One row for each target, and one column for each seed."""
    return np.array([list(results.returns(method, name, budget).values()) for name in targets])


def pnn(seeds: int, out: Path) -> None:
    """From scratch is PNN's own target learner and state scale, without the frozen columns."""
    spec = experiments.load("moving-goal")
    sources, targets = environments(spec, "sources"), environments(spec, "targets")
    returns = defaultdict(lambda: defaultdict(list))
    for seed in range(seeds):
        method = PNN(seed=seed).fit(sources)
        preprocessor = method.preprocessor
        contexts = replace(preprocessor.context(), change_factors=np.zeros((1, 0), np.float32))
        for make in targets.values():
            for budget in AMPLE_BUDGETS:
                policies = {"pnn": method.adapt(SimulatedDomain(make, budget))}
                for rate in SCRATCH_RATES:
                    trained = train(
                        replace(TARGET_LEARNER, learning_rate=rate),
                        [SimulatedDomain(make)],
                        preprocessor.extractor,
                        contexts,
                        preprocessor.reward_scale,
                        steps=budget,
                        seed=seed,
                        checkpoints=1,
                    )
                    scratch = preprocessor.policy(
                        preprocessor.extractor, preprocessor.context(), trained.network
                    )
                    policies[f"scratch, rate {rate}"] = scratch
                for name, policy in policies.items():
                    returns[name][budget].append(evaluate(policy, make).mean)

    print(f"{'target transitions':22}" + "".join(f"{budget:8}" for budget in AMPLE_BUDGETS))
    for name, by_budget in returns.items():
        print(f"{name:22}" + "".join(f"{np.mean(runs):8.0f}" for runs in by_budget.values()))


def psm(seeds: int, out: Path) -> None:
    methods = ["psm", "psm-no-loss", "pooled"]
    settings = {"psm-no-loss": {"method": "psm", "contrastive_weight": 0.0}}
    results = run("false-clue", out, seeds=seeds, methods=methods, settings=settings)
    targets = list(results.spec.targets)
    print(f"{'method':12}" + "".join(f"{name:>10}" for name in targets) + "  mean ± sd, by seed")
    for method in methods:
        returns = mean_returns(results, method, targets, 50)
        cells, by_seed = "".join(f"{one:10.0f}" for one in returns.mean(1)), returns.mean(0)
        print(f"{method:12}{cells}  {by_seed.mean():.0f} ± {by_seed.std():.0f}, {by_seed.round()}")


def main() -> None:
    studies = {"pnn": pnn, "psm": psm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/rivals"))
    options = parser.parse_args()
    studies[options.study](options.seeds, options.out)


if __name__ == "__main__":
    main()
