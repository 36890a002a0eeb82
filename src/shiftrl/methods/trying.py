"""Trials of a trained policy on its simulators."""

from dataclasses import replace

import numpy as np

from shiftrl._progress import track
from shiftrl.control.behaviour import Behaviour, EpsilonGreedy
from shiftrl.control.episodes import Episodes, play, play_with_rewards
from shiftrl.control.streams import charge, open_stream
from shiftrl.control.training import test_count
from shiftrl.methods.conditioned import Coverage
from shiftrl.methods.conditioning import IMAGINED_DOMAINS, Slots
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.exploration import follow, rehearse
from shiftrl.methods.trainer import Stage, Trainer
from shiftrl.model.model import Model
from shiftrl.model.trials import Trials
from shiftrl.perception.observed import ObservedStates


def calibrated(model: Model, dataset: Dataset, trainer: Trainer, last: Stage) -> Model:
    """`model`, knowing how far off it is on fresh logs of the sources and under the policy."""
    steps = trainer.budget.trial_steps / 6 if trainer.budget else np.inf
    sources = dataset, trainer.domains, last.conditioning
    model = model.allowing_for(rehearse(*sources, steps, trainer.seed))
    if not isinstance(dataset.perception, ObservedStates):
        return model
    steps = trainer.followed_share * trainer.total_steps
    return model.allowing_for_runs(follow(*sources, last.best.network, steps, trainer.seed))


def try_out(dataset: Dataset, trainer: Trainer, last: Stage, coverage: Coverage) -> Trials:
    """Episodes on the sources: with the right θ, with a wrong one, at random, and idle.

    Where a budget cannot pay for whole ones, they are cut short and taken to go on as they ended.
    """
    names, members, rng = list(trainer.domains), trainer.members, np.random.default_rng(0)
    copies = max(2, 2 * test_count(last.learner, len(names)) // len(names))
    whole = np.array([one.time_limit or one.horizon for one in members])
    most_steps, budget = int(whole.max()), trainer.budget
    if budget is not None:
        # Random and idle actions settle sooner, so four kinds of episode cost three.
        copies = int(np.clip(budget.left // (3 * whole.sum()), 2, 16))
        most_steps = max(budget.left // (3 * copies * len(names)), 2)
        seen = max(log.ages.max() + 1 for log in dataset.states.values())
        whole = np.array([one.time_limit or max(seen, most_steps) for one in members])
    own = np.array([last.conditioning.change_factors[name] for name in names])
    right, whole = np.tile(own, (copies, 1)), np.tile(whole, copies)

    actions = dataset.interface.actions
    greedy, chance = (EpsilonGreedy(last.best.network, epsilon, actions) for epsilon in (0.0, 1.0))

    def tried(slots: Slots, behaviour: Behaviour, seed: int) -> tuple[Episodes, np.ndarray]:
        """The episodes, and what each would gain if it went on at its mean reward instead."""
        cut = most_steps if behaviour is greedy or budget is None else most_steps // 2
        seen = last.conditioning.extractor, dataset.contexts(names * copies, slots)
        with open_stream(members, *seen, len(slots), cut) as stream:
            played, rewards = play_with_rewards(stream, behaviour, seed)
        charge(members, played.lengths)
        rest = (whole - cut).clip(0) * (played.lengths == cut) * ~played.terminated
        if not rest.any():
            return played, rest
        late = rewards[cut * 3 // 4 : cut].mean(0)
        completed = Episodes(played.returns + rest * late, played.lengths + rest, played.terminated)
        return completed, rest * (played.returns / cut - late)

    rounds, errors, steps, most_rounds = [], [], 0, trainer.most_trial_rounds
    for index in track(range(1 if budget else most_rounds), "trying the policy on the sources"):
        wrong, seed = coverage.mistaken(right, rng), trainer.seed + 100 + index
        told, otherwise = tried(right, greedy, seed)
        mistaken = tried(wrong, greedy, seed)[0] if np.ptp(coverage.points) else told
        rounds.append((told, mistaken, tried(right, chance, seed + most_rounds)[0]))
        errors.append(np.linalg.norm(wrong - right, axis=1))
        steps += sum(each.lengths.sum() for each in rounds[-1])
        if steps > trainer.trial_share * trainer.total_steps:
            break
    told, mistaken, random = (
        Episodes(*map(np.concatenate, zip(*kind, strict=True)))
        for kind in zip(*rounds, strict=True)
    )
    # An episode that was cut short might have ended badly, if episodes can end at all.
    unplayed = np.mean(1 - most_steps / told.lengths.clip(most_steps))
    at_stake = dataset.can_end * unplayed * (told.returns.mean() - random.returns.mean())

    ceiling, survival = [], []
    for index, (name, domain) in enumerate(trainer.domains.items()):
        played = told.of(index, len(names))
        ceiling.append(dataset.ceiling(name, played, domain.time_limit))
        longest = dataset.longest(name, played, domain.time_limit)
        lasted = longest / played.lengths.mean() if dataset.states[name].lasting_pays else 1
        survival.append(played.returns.mean() * lasted)

    labels, imagined = coverage.points[:0], np.zeros(0)
    if last.conditioning.imagined is not None:
        stream = last.conditioning.whole_episodes(IMAGINED_DOMAINS, trainer.horizon(dataset, told))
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
        idle=by_source(tried(right, replace(chance, move=False), trainer.seed + 100)[0].returns),
        improving=last.improving,
        brief=trainer.brief and not (budget and len(imagined)),
        imagined_factors=labels,
        imagined_returns=imagined,
        steps=round(told.lengths.mean()),
        cut_at=most_steps if unplayed else None,
        cut_error=float(np.hypot(otherwise.mean(), at_stake) / 2),
    )
