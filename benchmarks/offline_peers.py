"""d3rlpy's TD3+BC and IQL beside AdaRL, on the ovens' logs: `offline_peers.py FOLDER PYTHON`.

PYTHON is that of a virtual environment with `d3rlpy onnx`. The peers get AdaRL's window
of history and its discount, and keep the checkpoint that does best in the source ovens themselves.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from fleets import FLEETS, SEEDS, summary

import shiftrl

OVENS = FLEETS["oven"]


class Peer:
    def __init__(self, file, window):
        self.session, self.window = onnxruntime.InferenceSession(file), window

    def predict(self, observation, state=None, episode_start=False):
        if state is None or np.any(episode_start):
            seen = self.window.begin(observation, np.array([0.5]))
        else:
            seen = self.window.advance(*state, observation)
        feed = {self.session.get_inputs()[0].name: seen[None].astype(np.float32)}
        action = self.session.run(None, feed)[0][0]
        return action, (seen, action)


def mean_return(policy, machines, episodes=30):
    return np.mean([OVENS.score(policy, each, episodes) for each in machines])


def train_peer(method, seed, logs, trained, folder, python):
    """The peer's best checkpoint, and the CPU seconds up to it."""
    window, stem = trained.model.layout.window, Path(folder, f"{method}-{seed}")
    if not stem.with_suffix(".txt").exists():
        log = shiftrl.Trajectories.concatenate(list(logs.values()))
        columns = {"actions": log.actions, "rewards": log.rewards, "timeouts": log.truncations}
        windows = window.over(log)[0].astype(np.float32)
        np.savez(stem, observations=windows, terminals=log.terminations, **columns)
        settings = [method, seed, trained.discount, stem.with_suffix(".npz"), stem]
        script = Path(__file__).with_name("d3rlpy_peer.py")
        subprocess.run([python, script, *map(str, settings)], check=True, capture_output=True)
    seconds = np.loadtxt(stem.with_suffix(".txt"))
    peers = [Peer(f"{stem}-{epoch + 1}.onnx", window) for epoch in range(len(seconds))]
    best = np.argmax([mean_return(peer, OVENS.machines, 5) for peer in peers])
    return peers[best], seconds[best]


if __name__ == "__main__":
    results = {"AdaRL": [], "TD3PlusBC": [], "IQL": []}
    for seed in SEEDS:
        logs, began = OVENS.logs(seed), time.process_time()
        agent = shiftrl.AdaRL(seed=seed).fit(logs)
        policies = {"AdaRL": (agent.adapt(), time.process_time() - began)}
        for method in ("TD3PlusBC", "IQL"):
            policies[method] = train_peer(method, seed, logs, agent.policies[0], *sys.argv[1:])
        for name, (policy, seconds) in policies.items():
            results[name].append((mean_return(policy, OVENS.targets), seconds))
            print(f"seed {seed}, {name}: {results[name][-1][0]:.0f} in {seconds:.0f} s", flush=True)
    for name, rows in results.items():
        returns, seconds = np.transpose(rows)
        print(f"{name}: {summary(returns, '.0f')}, in {seconds.round()} CPU s")
