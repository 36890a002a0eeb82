"""`shiftrl.explain` on random nonlinear systems: `accuracy`, `false-alarms`, `dowhy` or `speed`.

DoWhy is not a dependency: `pip install dowhy`.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
from systems import System, edge_scores

import shiftrl

STATES, DOMAINS, ROWS = 6, 3, 2000


def logs(system, domains=DOMAINS, rows=ROWS):
    return {f"domain {index}": system.log(index, rows) for index in range(domains)}


def accuracy():
    scores, exact = [], 0
    for seed in range(100, 120):
        system = System(STATES, seed, changes=1 + seed % 3)
        found = shiftrl.explain(logs(system))
        precision, recall = edge_scores(found.edges, system.edges)
        scores.append(2 * precision * recall / (precision + recall))
        exact += found.changed == system.changed
        print(seed, f"F1 {scores[-1]:.3f}", sorted(found.changed ^ system.changed), flush=True)
    print(f"mean edge F1 {np.mean(scores):.3f}; changed mechanisms exactly right in {exact} of 20")


def false_alarms():
    alarms = 0
    for seed in range(240, 280):
        found = shiftrl.explain(logs(System(STATES, seed, changes=0)))
        alarms += bool(found.changed)
        print(seed, sorted(found.changed), flush=True)
    print(f"false alarms: {alarms} of 40")


def dowhy_changes(system, old, new):
    """The mechanisms that `distribution_change` finds changed, given the true graph."""
    import networkx
    import pandas
    from dowhy import gcm

    def frame(log):
        causes = dict(zip(system.causes, [*log.observations.T, log.actions], strict=True))
        effects = [*log.next_observations.T, log.rewards]
        later = {f"next {name}": each for name, each in zip(system.effects, effects, strict=True)}
        return pandas.DataFrame(causes | later, dtype=float)

    edges = system.edges | {(state, state) for state in system.effects[:-1]}
    graph = networkx.DiGraph([(cause, f"next {effect}") for cause, effect in edges])
    # The call covers the ancestors of one target, so a sink joins all the effects.
    effects = [f"next {effect}" for effect in system.effects]
    graph.add_edges_from((effect, "sink") for effect in effects)
    frames = [frame(log).assign(sink=lambda rows: rows[effects].sum(axis=1)) for log in (old, new)]
    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    model = gcm.ProbabilisticCausalModel(graph)
    gcm.auto.assign_causal_mechanisms(model, frames[0])
    cheapest = gcm.shapley.ShapleyConfig(
        gcm.shapley.ShapleyApproximationMethods.PERMUTATION, num_permutations=1
    )
    _, changed, *_ = gcm.distribution_change(
        model,
        *frames,
        "sink",
        num_samples=100,
        shapley_config=cheapest,
        return_additional_info=True,
    )
    return {effect for effect in system.effects if changed[f"next {effect}"]}


def dowhy():
    methods = {
        "shiftrl": lambda system, data: shiftrl.explain(data).changed,
        "DoWhy": lambda system, data: dowhy_changes(system, *data.values()),
    }
    for seed in range(300, 302):
        system = System(STATES, seed, changes=seed % 3)
        for name, method in methods.items():
            start = time.process_time()
            changed = method(system, logs(system, domains=2))
            seconds = time.process_time() - start
            missed, false = len(system.changed - changed), len(changed - system.changed)
            print(f"{seed} {name}: {missed} missed, {false} false, {seconds:.1f} CPU s", flush=True)


def speed():
    for states, domains, rows in ((30, 2, 1000), (20, 4, 250_000)):
        system = System(states, 400, changes=3)
        with tempfile.TemporaryDirectory() as folder:
            for name, log in logs(system, domains, rows).items():
                table = [log.observations, log.actions, log.rewards, log.truncations]
                header = ",".join([*log.names, "action", "reward", "truncated"])
                np.savetxt(f"{folder}/{name}.csv", np.column_stack(table), "%g", ",", header=header)
            command = [sys.executable, "-m", "shiftrl.cli", "explain", folder, "--json"]
            empty, start = {"XDG_CACHE_HOME": f"{folder}/.cache"}, time.perf_counter()
            found = json.loads(subprocess.check_output(command, env=os.environ | empty))
            seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        scores = np.round(edge_scores(map(tuple, found["edges"]), system.edges), 2)
        print(
            f"{domains} logs of {rows:,} rows and {states} states: {seconds:.1f} s, peak "
            f"{peak:.2f} GiB; precision and recall {scores}; changed {found['changed']}, "
            f"truly {sorted(system.changed)}",
            flush=True,
        )


if __name__ == "__main__":
    {"accuracy": accuracy, "false-alarms": false_alarms, "dowhy": dowhy, "speed": speed}[
        sys.argv[1]
    ]()
