"""The fitted multi-domain model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import final

import numpy as np
from jaxtyping import Bool, Float

from shiftrl._storage import stored
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.calibration import USUAL, WINDOW, Calibration, calibrate, lasting_error, misfit
from shiftrl.model.discovery import Structure, compare_with_pooled, discover
from shiftrl.model.ensemble import blurred_effects, grow
from shiftrl.model.estimation import Belief, update
from shiftrl.model.explanation import Change, Explanation
from shiftrl.model.factors import (
    BLOCK_NAMES,
    BLOCKS,
    DYNAMICS,
    SPARE,
    TASK,
    choose_factors,
    principal_factors,
)
from shiftrl.model.fitting import Fit
from shiftrl.model.free_running import steadied
from shiftrl.model.graph import moved_states, needed_states, reachable
from shiftrl.model.layout import Layout
from shiftrl.model.mechanisms import CHUNK, NOISE_FLOOR, members_spread
from shiftrl.model.sparse_rewards import find_changed_sparse_reward
from shiftrl.model.table import MAX_ROWS, Table
from shiftrl.model.window import Window

FALSE_ALARM_RATE = 0.01
FAINT_SKETCH = 0.2
"""Domains that seem alike get faint factors, so that a policy shares what it learns in each."""


@final
@stored("model")
@dataclass(frozen=True)
class Model:
    """Mechanisms shared by all domains, and the few numbers in which the domains differ.

    `prior` is the belief about a new domain. A model that blurs rare events cannot imagine: a
    policy would learn to farm a blurred sparse reward or a bounce, and then fail on real ones.
    """

    layout: Layout
    fit: Fit
    prior: Belief
    calibration: Calibration
    explanation: Explanation
    can_imagine: bool

    @property
    def blurred(self) -> bool:
        """Whether the spare factors say how noisily the needed states are seen."""
        found = self.explanation
        return (
            bool(found.changed & found.minimal_states)
            and DYNAMICS not in self.calibration.axes.block
        )

    @property
    def visible_states(self) -> Bool[np.ndarray, " states"]:
        """s_min, or every state if the data showed no cause of the reward or of termination."""
        needed = np.isin(self.layout.states, self.explanation.needed_states)
        return needed | ~needed.any()

    @property
    def exogenous(self) -> Bool[np.ndarray, " states"]:
        """The inputs, and the unchanged states that no action reaches. Imagination replays them."""
        found, states = self.explanation, self.explanation.states
        causes = (*states, *found.actions)
        parents = np.array([np.isin(causes, found.parents[state]) for state in states])
        moved = parents[:, len(states) :].any(1) | np.isin(states, list(found.changed))
        return ~reachable(moved, parents[:, : len(states)].T)

    def disagreement(self, logs: Mapping[str, Trajectories]) -> float:
        """How far apart the members usually put a needed effect, as a share of its spread."""
        name = self.explanation.domains[-1]
        rows = self.layout.rows(logs[name].thinned(CHUNK), len(self.explanation.domains) - 1)
        spreads = members_spread(self.fit.mechanisms, self.fit.factors, rows.padded(CHUNK))
        return float(np.median(spreads[np.append(self.visible_states, [True, False])].max(0)))

    def allowing_for(self, logs: Sequence[Trajectories]) -> "Model":
        """This model, taking its misfit on more `logs` of the sources as usual too."""
        windows = (self.layout.rows(log[:WINDOW]) for log in logs if len(log))
        misfits = [
            misfit(self.fit, update(self.prior, rows, self.fit.mechanisms).mean, rows)
            for rows in windows
        ]
        usual = np.maximum(self.calibration.usual_misfit, np.quantile(misfits, USUAL, axis=0))
        return replace(self, calibration=replace(self.calibration, usual_misfit=usual))

    def allowing_for_runs(self, runs: Mapping[str, Trajectories]) -> "Model":
        """This model, knowing how far off it stays in these `runs` of the sources."""
        layout, domains = self.layout, self.explanation.domains
        errors = [
            lasting_error(self.fit, layout.rows(layout.without_glitches(log), domains.index(name)))
            for name, log in runs.items()
        ]
        return replace(self, calibration=replace(self.calibration, lasting_error=np.max(errors, 0)))

    def nearest_source(self, factors: Float[np.ndarray, " axes"]) -> str:
        axes = self.calibration.axes
        gaps = axes.importance * axes.minimal * (self.explanation.factor_table - factors)
        return self.explanation.domains[np.sum(gaps**2, axis=1).argmin()]


def fit_model(
    data: Mapping[str, Trajectories],
    window: Window,
    seed: int,
    masks: bool = True,
    kept: tuple[str, ...] = (),
    inferred: bool = False,
    members: int = 1,
    free_running: bool = False,
    keep_moved: bool = False,
) -> Model:
    """Fit all domains at once. Without `masks`, every cause and factor reaches every effect.

    The states `kept` are in s_min whatever the graph says, and with `keep_moved` so are all that
    the actions move. If the states are `inferred`, changes that a noisier view of them would
    explain stay out of θ_min. Several `members` make an ensemble, which only a policy needs. A
    `free_running` model is to stand in for a simulator.
    """
    rng = np.random.default_rng(seed)
    table, structure = find_structure(data, window, FALSE_ALARM_RATE, rng, masks)
    if keep_moved:
        kept += tuple(compress(table.layout.states, moved_states(structure.parents)))
    return model_of(
        table, structure, FALSE_ALARM_RATE, rng, masks, kept, inferred, members, free_running
    )


def find_structure(
    data: Mapping[str, Trajectories],
    window: Window,
    false_alarm_rate: float,
    rng: np.random.Generator,
    masks: bool = True,
    most_rows: int = MAX_ROWS,
) -> tuple[Table, Structure]:
    table = Table.of(data, window, most_rows=most_rows)
    structure = discover(table, false_alarm_rate, rng, masks)
    sparse = masks and find_changed_sparse_reward(data, window, structure, false_alarm_rate, rng)
    return sparse or (table, structure)


def model_of(
    table: Table,
    structure: Structure,
    false_alarm_rate: float,
    rng: np.random.Generator,
    masks: bool = True,
    kept: tuple[str, ...] = (),
    inferred: bool = False,
    members: int = 1,
    free_running: bool = False,
) -> Model:
    """The change factors for the changes in `structure`, and the mechanisms under them."""
    changes, effects = structure.findings.changes, table.layout.effects
    needed = needed_states(structure.parents, np.isin(table.layout.states, kept))
    if masks:
        changed = np.isin(effects, list(changes))
        block = _blocks(needed, steers=not (inferred and _only_blurred(changes, table.layout)))
        noisy = np.array([effect in changes and changes[effect].in_noise for effect in effects])
    else:
        changed = noisy = table.varying_effects
        block = np.full(len(effects), DYNAMICS)

    mechanisms = structure.pooled.masked(block=block).mechanisms
    fit = Fit(mechanisms, np.zeros_like(structure.free.factors[: len(BLOCKS)]))
    transfer_error = np.zeros(len(effects))
    if changed.any():
        free = structure.free.masked(moves_noise=noisy)
        chosen, transfer_error = choose_factors(free, table, changed, block, rng)
        fit = replace(chosen, mechanisms=mechanisms.put(changed, chosen.mechanisms))
    if members > 1:
        fit = grow(fit, table, members, rng)
    if free_running and table.layout.window.length:
        fit, owners = steadied(fit, table, rng), table.layout.cause_of_input
        read = fit.mechanisms.masks.inputs @ np.eye(len(table.layout.causes), dtype=bool)[owners]
        structure = replace(structure, parents=structure.parents | read)

    prior = Belief.around(fit.factors)
    calibration = calibrate(fit, prior, table, transfer_error, rng)
    axes = calibration.axes
    explanation = replace(
        describe(table, structure, false_alarm_rate, kept),
        factor_names=axes.names,
        minimal_factors=tuple(axes.minimal.tolist()),
        change_factors=dict(
            zip(table.domains, axes.standard(fit.factors.swapaxes(0, 1)), strict=True)
        ),
        inferred=inferred,
    )
    blurred = blurred_effects(fit, table, structure.rare.sum(1) > 0, rng)
    can_imagine = not blurred[np.append(needed, [True, True])].any()
    return Model(table.layout, fit, prior, calibration, explanation, can_imagine)


def sketch_factors(table: Table, free: Fit, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Rough change factors from a short fit with no graph: enough to tell the domains apart."""
    scores, sizes = principal_factors(free, table, table.varying_effects, rng)
    findings, _ = compare_with_pooled(free, table, FALSE_ALARM_RATE, rng)
    volume = 1 if any(change.in_mean for change in findings.changes.values()) else FAINT_SKETCH
    return dict(zip(table.domains, volume * scores * sizes / max(sizes[0], 1e-9), strict=True))


def _only_blurred(changes: Mapping[str, Change], layout: Layout) -> bool:
    """Whether some state's noise changed, and no state's mean moved by more than its noise."""
    floors = dict(zip(layout.effects, NOISE_FLOOR * layout.effect_scale, strict=True))
    of_states = {name: change for name, change in changes.items() if name in layout.states}
    return any(change.in_noise for change in of_states.values()) and all(
        pair.size <= np.hypot(max(change.noise.values()), floors[name])
        for name, change in of_states.items()
        for pair in change.differences
        if change.in_mean
    )


def _blocks(needed: Bool[np.ndarray, " states"], steers: bool = True) -> np.ndarray:
    return np.append(np.where(steers & (needed | ~needed.any()), DYNAMICS, SPARE), [TASK, TASK])


def describe(
    table: Table, structure: Structure, false_alarm_rate: float, kept: tuple[str, ...] = ()
) -> Explanation:
    """The findings, with the change factors of two domains: −1 and 1 in each block that changed."""
    layout, findings = table.layout, structure.findings
    needed = needed_states(structure.parents, np.isin(layout.states, kept))
    blocks = np.unique(_blocks(needed)[np.isin(layout.effects, list(findings.changes))])
    places = np.outer(np.linspace(-1, 1, len(table.domains)), np.ones(len(blocks)))
    logged = table.rows.present[:, -2].any(), table.rows.effects[:, -1].any()
    causes, parents = np.array(layout.causes), structure.parents.copy()
    parents[-2] |= parents[-1] & (layout.ending_reward is not None)
    return Explanation(
        domains=table.domains,
        states=layout.states,
        actions=layout.actions,
        effects=tuple(compress(layout.effects, (*~layout.external, *logged))),
        parents={
            effect: tuple(causes[reads].tolist()) + _own_past(layout, effect, reads)
            for effect, reads in zip(layout.effects, parents, strict=True)
        },
        changes=findings.changes,
        untestable=tuple(findings.untestable),
        needed_states=tuple(np.array(layout.states)[needed].tolist()),
        factor_names=tuple(f"{BLOCK_NAMES[block]}_1" for block in blocks),
        minimal_factors=tuple((blocks != SPARE).tolist()),
        change_factors=dict(zip(table.domains, places, strict=True)),
        false_alarm_rate=false_alarm_rate,
        cautions=_cautions(table),
        history=(layout.window.state_lags, layout.window.action_lags),
    )


def _own_past(layout: Layout, effect: str, reads: Bool[np.ndarray, " causes"]) -> tuple[str, ...]:
    """A state that is predicted as a change depends on its past, whatever its network reads."""
    if effect not in compress(layout.states, ~layout.external):
        return ()
    index = layout.states.index(effect)
    return (effect,) if layout.persistent[index] and not reads[index] else ()


def _cautions(table: Table) -> tuple[str, ...]:
    layout, cautions = table.layout, []
    by_domain = [table.rows.causes[0][table.domain_of_row == n] for n in range(len(table.domains))]
    varies: Float[np.ndarray, "domains inputs"] = np.array([np.ptp(x, axis=0) for x in by_domain])
    for index, cause in enumerate(layout.causes):
        still = np.array(table.domains)[~varies[:, layout.cause_of_input == index].any(1)]
        if len(still):
            where = "any domain" if len(still) == len(table.domains) else ", ".join(still)
            cautions.append(
                f"The data cannot tell what {cause} does, or whether that changed: "
                f"it never varies within {where}."
            )
    cautions += [
        f"Left out of {domain}: {count} transitions with a reading far outside all the others."
        for domain, count in zip(table.domains, table.glitches, strict=True)
        if count
    ]
    if layout.unpaid is not None:
        cautions.append(
            f"The reward is {layout.unpaid:g} on most steps. Its change was found on the others, "
            "so a new domain's data must hold some of those."
        )
    if table.rows.present[:, -2].any() and not table.varying_effects[-2:].any():
        cautions.append(
            "The data cannot tell which states a policy needs: "
            "they show no varying reward and no termination."
        )
    return tuple(cautions)
