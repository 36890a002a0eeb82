"""Random nonlinear systems with known graphs, for the benchmarks of `shiftrl.explain`."""

from dataclasses import dataclass

import numpy as np

import shiftrl

SHAPES = (np.tanh, np.sin, lambda x: np.abs(x) - 0.5, lambda x: x / np.sqrt(1 + x**2 / 9))
CHANGES = ("gain", "offset", "noise")
EPISODE = 50


@dataclass
class System:
    """Every effect adds up, and sometimes multiplies, nonlinear functions of its causes."""

    states: int
    seed: int
    changes: int

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.causes = [f"s{index}" for index in range(self.states)] + ["action"]
        self.effects = [*self.causes[:-1], "reward"]
        self.terms = []
        for effect in range(len(self.effects)):
            others = [cause for cause in range(self.states + 1) if cause != effect % self.states]
            parents = rng.choice(others, rng.integers(1, 4), replace=False)
            weights = rng.uniform(0.4, 0.9, len(parents)) * rng.choice([-1, 1], len(parents))
            shapes = [SHAPES[index] for index in rng.integers(len(SHAPES), size=len(parents))]
            self.terms.append(list(zip(parents, weights, shapes, strict=True)))
        self.memory = np.append(rng.uniform(0.2, 0.6, self.states), 0)
        self.noise = rng.uniform(0.1, 0.3, len(self.effects))
        self.product = rng.choice([0, 0.4], len(self.effects))
        moved = rng.choice(len(self.effects), self.changes, replace=False)
        self.kinds = {int(effect): rng.choice(CHANGES) for effect in moved}

    @property
    def edges(self):
        return {
            (self.causes[cause], effect)
            for effect, terms in zip(self.effects, self.terms, strict=True)
            for cause, *_ in terms
        }

    @property
    def changed(self):
        return {self.effects[effect] for effect in self.kinds}

    def log(self, domain, rows):
        """Each domain has a start distribution and a feedback policy of its own."""
        rng = np.random.default_rng([self.seed, domain])
        episodes = rows // EPISODE
        feedback, lean = rng.normal(0, 1.5 / self.states**0.5, self.states), rng.normal(0, 0.5)
        state = rng.normal(rng.normal(0, 0.5, self.states), 1, (episodes, self.states))
        steps = []
        for _ in range(EPISODE):
            action = np.digitize(state @ feedback + lean + rng.normal(size=episodes), [-0.5, 0.5])
            outcome = self._outcome(np.column_stack([state, action - 1]), domain, rng)
            steps.append((state, action, outcome[:, -1], outcome[:, :-1]))
            state = outcome[:, :-1]
        columns = [np.concatenate(np.swapaxes(part, 0, 1)) for part in zip(*steps, strict=True)]
        ends = np.arange(episodes * EPISODE) % EPISODE == EPISODE - 1
        return shiftrl.Trajectories(*columns, truncations=ends)

    def _outcome(self, causes, domain, rng):
        outcome = self.memory * causes
        for effect, terms in enumerate(self.terms):
            size = {kind: domain * (self.kinds.get(effect) == kind) for kind in CHANGES}
            parts = [weight * shape(causes[:, cause]) for cause, weight, shape in terms]
            parts[0] = parts[0] * (1 - 0.4 * size["gain"])
            joint = self.product[effect] * np.tanh(parts[0]) * np.tanh(parts[-1])
            noise = self.noise[effect] * (1 + 0.4 * size["noise"])
            outcome[:, effect] += (
                sum(parts) + joint + rng.normal(0.15 * size["offset"], noise, len(causes))
            )
        return outcome


def edge_scores(found, true):
    """Precision and recall, leaving self-edges out."""
    found = {(cause, effect) for cause, effect in found if cause != effect}
    return len(found & true) / max(len(found), 1), len(found & true) / len(true)
