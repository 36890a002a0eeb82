"""What AdaRL learned from Cartpole's pixels, judged against the true states and parameters.

    shiftrl run cartpole-pixels-gravity --out runs/gravity
    python benchmarks/pixels.py runs/gravity

For each seed it prints a linear probe's held-out R², how theta ranks the sources and targets,
and the edges that differ from Cartpole's equations. Then it prints the mean returns.
"""

import argparse
import itertools

import numpy as np
from scipy import stats

import shiftrl
from shiftrl.envs import cartpole, cartpole_pixels
from shiftrl.experiments.results import Results

PHYSICS = ("gravity", "cart_mass", "gain")
TRUE_EDGES = {
    ("velocity", "position"),
    ("angular_velocity", "angle"),
    *itertools.product(("angle", "angular_velocity", "action"), ("velocity", "angular_velocity")),
    ("position", "terminated"),
    ("angle", "terminated"),
} - {("angular_velocity", "angular_velocity")}
TRUE_NAMES = {
    "object0_x": "position",
    "object0_x_velocity": "velocity",
    "object1_x_from_0": "angle",
    "object1_x_from_0_velocity": "angular_velocity",
    "previous_action1": "action",
}


def probe(estimator, domains, steps=600):
    """R² for each true state, of a line fitted on some episodes and scored on others."""
    halves = []
    for seed in (1001, 1002):
        states, truths = [], []
        for arguments in domains:
            frames = shiftrl.collect(cartpole_pixels.make(**arguments), steps, seed)
            physics = {key: arguments[key] for key in PHYSICS if key in arguments}
            truth = shiftrl.collect(cartpole.make(**physics), steps, seed)
            states.append(estimator.states(frames, estimator.calibrate(frames[:50])).observations)
            truths.append(truth.observations[~truth.episode_starts])
        inputs = np.concatenate(states)
        halves.append((np.column_stack([inputs, np.ones(len(inputs))]), np.concatenate(truths)))
    (inputs, truth), (held_inputs, held_truth) = halves
    errors = held_inputs @ np.linalg.lstsq(inputs, truth)[0] - held_truth
    return 1 - np.mean(errors**2, axis=0) / held_truth.var(0)


def rank_correlation(factors, values, sources):
    """Spearman's rho over all domains, of a line in `factors` fitted on the first `sources`."""
    inputs = np.column_stack([factors, np.ones(len(factors))])
    line = np.linalg.lstsq(inputs[:sources], np.asarray(values)[:sources])[0]
    return stats.spearmanr(inputs @ line, values).statistic


def audit(agent, record, spec):
    domains = [spec.arguments | own for own in (spec.sources | spec.targets).values()]
    estimator, found = agent.policies[-1].extractor.perception, agent.explanation
    factors = [found.change_factors[name] for name in spec.sources]
    factors += [score.change_factors for score in record.scores]
    varied = [key for key in domains[0] if len({domain[key] for domain in domains}) > 1]
    ranks = {}
    for key in varied:
        values = np.array([domain[key] for domain in domains])
        if key == "noise":
            logs = [shiftrl.collect(cartpole_pixels.make(**domain), 50) for domain in domains]
            seen = [float(estimator.calibrate(log).appearance.noise) for log in logs]
        else:
            seen = np.array(factors)[:, : len(varied)]
        # The push accelerates the cart by the inverse of its mass.
        values = 1 / values if key == "cart_mass" else values
        ranks[key] = round(float(rank_correlation(seen, values, len(spec.sources))), 2)

    edges = {tuple(TRUE_NAMES.get(name, name) for name in edge) for edge in found.edges}
    edges = {(cause, effect) for cause, effect in edges if cause != effect}
    sources = domains[: len(spec.sources)]
    print(f"seed {record.seed}: fit in {record.fit_seconds:.0f} s")
    print("  probe R² for", cartpole.STATE_NAMES, probe(estimator, sources).round(3))
    print("  rank correlation", ranks, "of", len(factors[0]), "change factors")
    print("  changed", sorted(found.changed), "minimal", sorted(found.minimal_states))
    print("  missed", sorted(TRUE_EDGES - edges), "extra", sorted(edges - TRUE_EDGES))
    print("  state to observation", sorted(estimator.observation_edges))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", help="folders that `shiftrl run` wrote")
    for path in parser.parse_args().runs:
        results = Results.open(path)
        print(results.spec.description)
        for cell, record in results.records.items():
            if record.method == "adarl":
                audit(shiftrl.load(cell / "agent"), record, results.spec)
        for method, target in itertools.product(results.methods, results.spec.targets):
            returns = list(results.returns(method, target, results.spec.main_budget).values())
            print(f"{method:15} {target:22} {np.mean(returns):5.0f}  by seed {np.round(returns)}")


if __name__ == "__main__":
    main()
