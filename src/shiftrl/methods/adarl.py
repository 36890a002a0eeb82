"""AdaRL (Huang, Feng, Lu, Magliacane and Zhang, ICLR 2022)."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, final

import numpy as np
from jaxtyping import PyTree

from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.checkpoints import Journal, remembered
from shiftrl.control.learner import Learner
from shiftrl.data.domain import Domain, DomainLike, SimulatedDomain, as_domain, simulated
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.adapted import AdaptedPolicy, TrackingFeatures
from shiftrl.methods.budget import Budget
from shiftrl.methods.conditioned import ConditionedPolicy, Coverage
from shiftrl.methods.conditioning import Conditioning, in_slots
from shiftrl.methods.dataset import Dataset, draw, gather
from shiftrl.methods.method import Method
from shiftrl.methods.offline import learn_in_model
from shiftrl.methods.practice import practised
from shiftrl.methods.trainer import Stage, Trainer
from shiftrl.methods.trying import calibrated, try_out
from shiftrl.model.explanation import Explanation
from shiftrl.model.model import Model, fit_model
from shiftrl.model.units import Estimate, Parameter, in_units
from shiftrl.model.verdict import Criteria, Reading, Verdict, read_domain
from shiftrl.perception.features import Context, StateFeatures
from shiftrl.perception.observed import ObservedStates

MOST_IMAGINED = 512

BEYOND = Verdict.EXTRAPOLATING, Verdict.UNEXPLAINED


@final
@stored("adarl")
@dataclass(kw_only=True, eq=False)
class AdaRL(Method):
    """Learns what changes between domains, and one policy over (s_min, θ_min) for all of them.

    Attributes:
        learner: `PQN()`, `DQN()` or `SAC()`, which keeps all its settings. By default the problem
            decides, and the returns on the sources choose the discount and the length of training.
        masks: Without them every cause reaches every effect, which is the paper's AdaRL*.
        imagination: Imagined steps for each real one, in domains around the sources. There are
            more under `samples`, and 0 turns them off.
        members: The networks in the model's ensemble.
        most_disagreement: Members that differ by more, as a share of an effect's spread, would
            mislead a policy, so nothing is imagined. A robot's contacts do that.
        caution: What that disagreement costs a policy that trains in the model alone, in spreads
            of the reward. More keeps it nearer to the logs.
        random_shares: Of `samples`, for random play: in a new source, and in one seen already.
        setback: If the policy trails the warm-up's by this share of its gain over random actions,
            it is trained again with no state hidden.
        remembered_rows: What is kept of each source, to fit the model again when one is added.
    """

    learns_from_logs: ClassVar[bool] = True

    learner: Learner | None = None
    masks: bool = True
    imagination: float = 1.0
    members: int = 3
    most_disagreement: float = 0.05
    caution: float = 0.5
    random_shares: tuple[float, float] = (0.4, 0.02)
    setback: float = 0.25
    remembered_rows: int = 4000
    policies: list[ConditionedPolicy] = field(init=False, repr=False)
    remembered: dict[str, Trajectories] = field(init=False, repr=False)

    @property
    def explanation(self) -> Explanation:
        """What changed between the sources, and where."""
        self._require_fitted()
        return self.policies[-1].model.explanation

    def in_units(
        self, target: Estimate, known: Mapping[str, Mapping[str, float]]
    ) -> dict[str, Parameter]:
        """The parameters of a policy's domain, or of a belief's, from `known[parameter][source]`.

        They are read off the change factors afterwards, and never reach a policy.
        """
        return in_units(self.explanation, target, known)

    def _fit(self, sources: dict[str, Domain], steps: int | None = None) -> None:
        # Perception: random play gives the states, their window, and rough change factors.
        budget = Budget.of(self.samples, sources, self.random_shares[0])
        dataset = gather(sources, self.perception, self.seed, budget=budget)
        if not simulated(sources):
            self.policies = [self._learn_from_logs(dataset)]
            return
        sketch = {name: in_slots(factors) for name, factors in dataset.sketch.items()}

        # A first policy reaches the states that random play does not.
        trainer = Trainer.of(sources, dataset, self.learner, steps or self.steps, self.seed)
        trainer = trainer.within(budget, trials=True)
        first = trainer.warm_up(dataset, Conditioning(dataset.extractor(), sketch))
        self.policies = [self._learn(trainer, first, dataset)]

    def _learn_from_logs(self, dataset: Dataset) -> ConditionedPolicy:
        sample = self._sample(dataset)
        model = self._model(dataset, free_running=True).allowing_for_runs(sample)
        settings = self.learner, self.steps, self.caution, self.seed
        policy, self.curve = learn_in_model(model, dataset, *settings)
        self.remembered = sample
        return policy

    def _learn(self, trainer: Trainer, first: Stage, dataset: Dataset) -> ConditionedPolicy:
        # The model: mechanisms, their graph, and the change factors.
        dataset = trainer.recorded(first, dataset, self.seed + 2)
        # Few samples may not have met an ending that a state leads to, and no test will tell.
        model = self._model(dataset, keep_moved=bool(trainer.budget) and dataset.can_end)

        # The policy, on (s_min, θ_min), in the sources and in the model.
        trust = (self.most_disagreement / max(model.disagreement(dataset.states), 1e-6)) ** 2
        real = trainer.paced(first.learner, first.conditioning).envs
        envs = min(real * min(trainer.shortfall, trust), max(real, MOST_IMAGINED))
        envs = round(self.imagination * envs) if trust >= 1 else 0
        reads = Conditioning.on(model, dataset, envs, scarce=trainer.shortfall > 1)
        last = trainer.finish(first, dataset, reads)
        trails = first.gain - last.gain > self.setback * abs(first.gain)
        if trails and not model.visible_states.all():
            # A needed state was hidden. This policy's failures now show what it was needed for.
            dataset = trainer.recorded(last, dataset, self.seed + 4)
            model = self._model(dataset, kept=dataset.perception.names)
            last = trainer.finish(first, dataset, Conditioning.on(model, dataset, envs))

        # Its trials on the sources, from which each target's verdict and expected return follow.
        model = calibrated(model, dataset, trainer, last)
        coverage = Coverage.of(last.conditioning.covered(list(trainer.domains)))
        trials = try_out(dataset, trainer, last, coverage)
        self.curve = None if trainer.budget else last.curve
        self.remembered = self._sample(dataset)
        trained = last.conditioning.extractor, last.best.network, coverage, dataset.reward_scale
        return ConditionedPolicy(model, *trained, last.best.discount, trials, Criteria())

    def _sample(self, dataset: Dataset) -> dict[str, Trajectories]:
        return {name: log.thinned(self.remembered_rows) for name, log in dataset.states.items()}

    def _model(self, dataset: Dataset, kept: tuple[str, ...] = (), **options: bool) -> Model:
        return remembered(
            lambda: fit_model(
                dataset.states,
                dataset.window,
                self.seed,
                self.masks,
                kept=kept + dataset.perception.colliding_states,
                inferred=not isinstance(dataset.perception, ObservedStates),
                members=self.members,
                **options,
            )
        )

    @entry_point
    def adapt(self, target: DomainLike | None = None, *, practice: bool = True) -> AdaptedPolicy:
        """Estimate the target's change factors from its log, or from 50 random steps in it.

        With no `target`, the policy works them out as it acts. Outside the sources' range it may
        `practice` in the model, which takes seconds. The agent does not change.
        """
        if target is None:
            return self._unadapted()
        domain = self._as_target(target)
        return self._adapt(domain, practice).seeing(domain.observation_shape)

    def _unadapted(self) -> AdaptedPolicy:
        found, policy = self.explanation, self.policies[-1]
        perception = policy.extractor.perception
        if not isinstance(perception, ObservedStates):
            raise InputError("a policy for images needs the target's frames; pass them to `adapt`")
        # The sources' mean may be no machine at all, as between the gains −1 and 1.
        central = found.change_factors[policy.model.nearest_source(found.factor_table.mean(0))]
        reason = (
            "Nothing has been seen of this domain yet. The policy works it out as it acts; "
            "`policy.belief(state)` gives the verdict from then on."
        )
        reading = Reading(central, np.ones_like(central), Verdict.UNCERTAIN, reason)
        return self._policy(policy, reading, reading, perception.origin, unseen=True)

    def _adapt(self, target: Domain, practice: bool = True) -> AdaptedPolicy:
        return self.adapted_to(*self.probe(target), practice=practice)

    def probe(self, target: DomainLike) -> tuple[Trajectories, PyTree]:
        """The states of the target's log or of 50 random steps, and its observation factors."""
        data = draw(self._as_target(target), self.interface, self.seed)
        perception = self.policies[-1].extractor.perception
        observation_factors = perception.calibrate(data)
        states = perception.states(data, observation_factors)
        if len(states) == 0:
            raise InputError("the log's episodes are too short to infer a state from")
        return replace(states, observation_space=None, action_space=None), observation_factors

    def read(self, states: Trajectories, observation_factors: PyTree) -> Reading:
        """The belief about θ after a `probe`, and whether the model fits."""
        latest = self.policies[-1]
        perception = latest.extractor.perception
        blur = perception.blur(observation_factors)
        reading = read_domain(latest.model, states, latest.criteria, blur)
        if (doubt := perception.doubt(observation_factors)) is None:
            return reading
        # States that are misread say nothing of the mechanisms.
        verdict = Verdict.UNEXPLAINED if doubt.unexplained else Verdict.UNCERTAIN
        return replace(reading, verdict=verdict, reason=doubt.reason)

    def adapted_to(
        self,
        states: Trajectories,
        observation_factors: PyTree,
        using: int | None = None,
        practice: bool = False,
    ) -> AdaptedPolicy:
        """The policy for a `probe`, from the one numbered `using` or else the best placed."""
        latest, reading = self.policies[-1], self.read(states, observation_factors)
        # A domain near an old source keeps that source's policy, which has axes of its own.
        nearest = latest.model.nearest_source(reading.change_factors)
        policy = next(each for each in self.policies if nearest in each.model.explanation.domains)
        policy = policy if using is None else self.policies[using]
        own = reading if policy is latest else read_domain(policy.model, states, policy.criteria)
        if using is None and reading.verdict == Verdict.INTERPOLATING and own.verdict in BEYOND:
            policy, own = latest, reading  # Only the newer sources bring it within range.
        own = replace(own, verdict=reading.verdict, reason=reading.reason)

        perception = policy.extractor.perception
        if (
            practice
            and own.verdict == Verdict.EXTRAPOLATING
            and isinstance(perception, ObservedStates)
        ):
            states_of = {name: self.remembered[name] for name in policy.model.explanation.domains}
            seen = states_of, policy.reward_scale, policy.model.layout.window
            dataset = Dataset(self.interface, perception, {}, *seen, {})
            with Journal().in_use():  # It is too short to be worth resuming.
                policy = practised(policy, own, dataset, self.caution, self.seed)
        return self._policy(policy, own, reading, observation_factors)

    def _policy(
        self,
        policy: ConditionedPolicy,
        own: Reading,
        reading: Reading,
        observation_factors: PyTree,
        unseen: bool = False,
    ) -> AdaptedPolicy:
        """`policy` at its `own` reading. `reading` is on the axes of the agent's explanation."""
        judged, view = policy.judge(own, unseen=unseen), policy.extractor
        # A version-1 policy keeps to the fixed θ that it has always had.
        moving = isinstance(view.perception, ObservedStates) and (unseen or bool(policy.trials))
        return AdaptedPolicy(
            interface=self.interface,
            view=TrackingFeatures.of(policy, self.interface.actions, own) if moving else view,
            context=Context(observation_factors, judged.slots),
            network=policy.network,
            change_factors=reading.change_factors,
            uncertainty=reading.uncertainty,
            expected_return=judged.expected_return,
            value_at_risk=judged.value_at_risk,
            verdict_name=judged.reading.verdict.value,
            reason=judged.reading.reason,
            source=policy if moving else None,
        )

    @entry_point
    def extend(
        self,
        name: str,
        target: DomainLike,
        steps: int | None = None,
        *,
        resume: str | os.PathLike[str] | None = None,
    ) -> AdaptedPolicy:
        """Keep learning in `target` from the adapted policy, and add it as the source `name`.

        The old sources' environments are not needed. Domains nearest to them keep their policy.
        An agent with no sources starts from this one. `resume` is as for `fit`.
        """
        domain = self._as_target(target) if self.fitted else as_domain(target)
        if not isinstance(domain, SimulatedDomain):
            raise InputError("`extend` needs an environment to train in; with a log, fit again")
        if self.fitted and name in self.explanation.domains:
            raise InputError(f"the agent already has a source named {name!r}")
        domain.name = name
        if not self.fitted:
            self._fit_to({name: domain}, None, resume, steps=steps)
            return self.adapt(domain)
        with self._resumable(f"extend to {name} for {steps} steps", resume):
            factors = self.train_in(domain, steps)
        return self.adapted_to(self.remembered[name], factors).seeing(domain.observation_shape)

    @entry_point
    def train_in(self, domain: SimulatedDomain, steps: int | None = None) -> PyTree:
        """The work of `extend`. In the source that was added last, it trains that policy further.

        Returns the domain's observation factors.
        """
        name, latest = domain.name, self.policies[-1]
        further, domains = name in self.remembered, simulated({name: domain})
        budget = Budget.of(self.samples, domains, self.random_shares[further])
        seed, perception = self.seed + further * domain.samples, latest.extractor.perception
        dataset = gather(domains, perception, seed, latest.model.layout.window, budget)
        factors = dataset.observation_factors[name]
        seen = dataset.states[name]
        seen = Trajectories.concatenate([self.remembered[name], seen]) if further else seen
        start = self.adapted_to(seen, factors, using=-1 if further else None)
        states = self.remembered | {name: seen}
        dataset = replace(dataset, states=states, reward_scale=latest.reward_scale)
        extractor = start.view.states if isinstance(start.view, TrackingFeatures) else start.view
        assert isinstance(extractor, StateFeatures)
        conditioning = Conditioning(extractor, dict.fromkeys(states, start.context.change_factors))
        trainer = Trainer.of(
            domains, dataset, self.learner, steps or self.steps, seed, latest.discount
        )
        trainer = trainer.within(budget, trials=True)
        first = trainer.warm_up(dataset, conditioning, start.network)
        kept = self.policies[:-1] if further else self.policies
        self.policies = [*kept, self._learn(trainer, first, dataset)]
        return factors
