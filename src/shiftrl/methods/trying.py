"""Trials of a trained policy on its simulators."""

import numpy as np

from shiftrl._progress import track
from shiftrl.control.behaviour import Behaviour, EpsilonGreedy, Idle
from shiftrl.control.episodes import Episodes, play
from shiftrl.control.streams import charge, open_stream
from shiftrl.control.training import test_count
from shiftrl.methods.conditioned import Coverage
from shiftrl.methods.conditioning import IMAGINED_DOMAINS, Slots
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.trainer import Stage, Trainer
from shiftrl.model.trials import Trials

TRIAL_SHARE = 0.25
"""Trials go on, in rounds, until they have drawn this share of the training steps."""

MOST_ROUNDS = 8


def try_out(dataset: Dataset, trainer: Trainer, last: Stage, coverage: Coverage) -> Trials:
    """Whole episodes on the sources: with the right θ, with a wrong one, and at random."""
    names, members, rng = list(trainer.domains), trainer.members, np.random.default_rng(0)
    count = len(names) * max(2, 2 * test_count(last.learner, len(names)) // len(names))
    own = np.array([last.conditioning.change_factors[name] for name in names])
    right = np.tile(own, (count // len(names), 1))

    actions = dataset.interface.actions
    greedy, chance = (EpsilonGreedy(last.best.network, epsilon, actions) for epsilon in (0.0, 1.0))

    def tried(slots: Slots, behaviour: Behaviour, seed: int) -> Episodes:
        contexts = dataset.contexts(names * (count // len(names)), slots)
        with open_stream(members, last.conditioning.extractor, contexts, count) as stream:
            played = play(stream, behaviour, seed)
        charge(members, played.lengths)
        return played

    rounds, errors, steps = [], [], 0
    for index in track(range(MOST_ROUNDS), "trying the policy on the sources"):
        wrong, seed = coverage.mistaken(right, rng), trainer.seed + 100 + index
        told = tried(right, greedy, seed)
        mistaken = tried(wrong, greedy, seed) if np.ptp(coverage.points) else told
        rounds.append((told, mistaken, tried(right, chance, seed + MOST_ROUNDS)))
        errors.append(np.linalg.norm(wrong - right, axis=1))
        steps += sum(each.lengths.sum() for each in rounds[-1])
        if steps > TRIAL_SHARE * trainer.budget:
            break
    told, mistaken, random = (
        Episodes(*map(np.concatenate, zip(*kind, strict=True)))
        for kind in zip(*rounds, strict=True)
    )

    ceiling, survival = [], []
    for index, (name, domain) in enumerate(trainer.domains.items()):
        played = told.of(index, len(names))
        ceiling.append(dataset.ceiling(name, played, domain.time_limit))
        lasting_pays = np.median(np.asarray(dataset.states[name].rewards)) > 0
        lasted = played.longest(domain.time_limit) / played.lengths.mean() if lasting_pays else 1
        survival.append(played.returns.mean() * lasted)

    labels, imagined = coverage.points[:0], np.zeros(0)
    if last.conditioning.imagined is not None:
        stream = last.conditioning.whole_episodes(IMAGINED_DOMAINS, trainer.horizon(told))
        labels = np.asarray(stream.start(0).step.observation)[:, -own.shape[1] :]
        imagined = play(stream, greedy, 0).returns

    def by_source(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, len(names)).T

    return Trials(
        factors=own,
        returns=by_source(told.returns),
        mistaken=by_source(mistaken.returns),
        errors=by_source(np.concatenate(errors)),
        random=by_source(random.returns),
        ceiling=np.array(ceiling),
        survival=np.array(survival),
        idle=by_source(tried(right, Idle(actions), trainer.seed + 100).returns),
        improving=last.improving,
        brief=trainer.brief,
        imagined_factors=labels,
        imagined_returns=imagined,
        steps=round(told.lengths.mean()),
    )
