"""What changed between domains, and where."""

from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any, final

import numpy as np
from jaxtyping import Float

from shiftrl._storage import stored

MOST_DESCRIBED, MOST_LISTED = 4, 12


@final
@stored("difference")
@dataclass(frozen=True)
class Difference:
    """How far apart two domains put an effect, given the same causes, in the effect's own units.

    `size` is the root-mean-square gap between their expected values, and `shift` is the mean gap,
    second minus first. For termination these are probabilities.
    """

    first: str
    second: str
    size: float
    shift: float
    noise_ratio: float


@final
@stored("change")
@dataclass(frozen=True)
class Change:
    """The evidence that one mechanism differs. `differences` holds the pairs apart, largest first.

    `noise` is each domain's standard deviation around the expected value.
    """

    in_mean: bool
    in_noise: bool
    p_value: float
    differences: tuple[Difference, ...]
    noise: dict[str, float]


@final
@stored("deviation")
@dataclass(frozen=True, eq=False)
class Deviation:
    """How far an effect in `domain` is from what the model of `baseline` expects, in its own units.

    `size` is the root-mean-square error of a forecast one step ahead, `usual_size` the same within
    the baseline, and `shift` the mean error. `onset` is the transition at which the errors grew.
    `errors` are observed minus expected, at the `transitions`.
    """

    baseline: str
    domain: str
    size: float
    usual_size: float
    shift: float
    onset: int
    transitions: np.ndarray = field(repr=False)
    errors: np.ndarray = field(repr=False)

    def sentence(self, effect: str) -> str:
        return (
            f"{effect} is off by {self.size:.3g} a step in '{self.domain}' ({self.shift:+.3g} on "
            f"average), where '{self.baseline}' differs from itself by {self.usual_size:.3g}."
        )


@final
@stored("explanation")
@dataclass(frozen=True, eq=False)
class Explanation:
    """The graph that the domains share, and the mechanisms in which they differ.

    `change_factors` is θ for each domain, in standard deviations over the domains. Its entries
    are named by `factor_names`; `minimal_factors` marks those that a policy needs, θ_min.
    `cautions` says what the data could not tell. `history` is how many earlier observations, and
    how many earlier actions, the mechanisms read. `inferred` states were read from images.
    `deviations` holds the size of each suspect, and `changed_at` the effects that changed at each
    change point.
    """

    domains: tuple[str, ...]
    states: tuple[str, ...]
    actions: tuple[str, ...]
    effects: tuple[str, ...]
    parents: dict[str, tuple[str, ...]]
    changes: dict[str, Change]
    needed_states: tuple[str, ...]
    factor_names: tuple[str, ...]
    minimal_factors: tuple[bool, ...]
    change_factors: dict[str, Float[np.ndarray, " factors"]]
    false_alarm_rate: float
    cautions: tuple[str, ...]
    history: tuple[int, int] = (0, 0)
    inferred: bool = False
    untestable: tuple[str, ...] = ()
    deviations: dict[str, Deviation] = field(default_factory=dict)
    changed_at: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @property
    def edges(self) -> set[tuple[str, str]]:
        """Every (cause, effect). A state's edge to itself means that it depends on its past."""
        return {(cause, one) for one in self.effects for cause in self.parents.get(one, ())}

    @property
    def changed(self) -> set[str]:
        """The effects whose mechanism differs between domains."""
        return set(self.changes)

    @property
    def undecided(self) -> set[str]:
        """The effects that the data cannot judge. They are not known to be unchanged."""
        return set(self.untestable)

    @property
    def suspects(self) -> list[str]:
        """Every effect, with the likeliest origin of the difference first."""
        surest = sorted(self.changes, key=lambda effect: self.changes[effect].p_value)
        # An effect with no deviation, such as termination, still goes ahead of unchanged ones.
        leading = list(self.deviations) if self.changed & set(self.deviations) else []
        leading = list(takewhile(lambda each: each in (*surest, *self.untestable), leading))
        return list(dict.fromkeys([*leading, *surest, *self.deviations, *self.effects]))

    @property
    def origin(self) -> str | None:
        """The first suspect, if anything changed and that suspect has a deviation."""
        first = self.suspects[0]
        return first if self.changes and first in self.deviations else None

    @property
    def change_points(self) -> list[int]:
        """In a single log, the transitions at which its mechanisms changed, counted from 0."""
        return list(self.changed_at)

    @property
    def minimal_states(self) -> set[str]:
        """The states that a policy needs, s_min: the ancestors of the reward or of termination."""
        return set(self.needed_states)

    @property
    def factor_table(self) -> Float[np.ndarray, "domains factors"]:
        """`change_factors` with a row for each domain."""
        return np.array(list(self.change_factors.values()))

    def finding(self, effect: str) -> str:
        """Whether `effect` changed, in a few words."""
        if (change := self.changes.get(effect)) is None:
            return "cannot tell" if effect in self.untestable else "no"
        parts = ["mean"] * change.in_mean + ["noise"] * change.in_noise
        return f"yes, in its {' and '.join(parts)}" if parts else "yes"

    def sentences(self) -> list[str]:
        """The findings in plain words."""
        changed = [effect for effect in self.suspects if effect in self.changes]
        lines = [
            f"At transition {point}, {_listed(effects)} changed."
            for point, effects in self.changed_at.items()
        ]
        if first := self.origin:
            lines.insert(0, f"First suspect: {self.deviations[first].sentence(first)}")
        lines += [_describe(effect, self.changes[effect]) for effect in changed[:MOST_DESCRIBED]]
        if others := changed[MOST_DESCRIBED:]:
            lines.append(f"These changed too, perhaps as a result: {_listed(others)}.")
        same = [each for each in self.effects if each not in (*changed, *self.untestable)]
        if not lines and self.inferred:
            lines.append(
                f"No mechanism changed in these data: the {len(self.domains)} domains differ at "
                "most in how they look."
            )
        elif len(self.domains) == 1 and not lines:
            lines.append("No change point was found: the mechanisms hold throughout the log.")
        elif not lines and not self.untestable:
            lines.append(
                f"The {len(self.domains)} domains do not differ: no mechanism changed in these "
                "data. If they should, check that each setting reaches its environment."
            )
        elif same:
            lines.append(f"No change was found in {_listed(same)}.")
        if self.untestable:
            lines.append(
                f"The data cannot tell whether {_listed(self.untestable)} changed: the domains "
                "ran under conditions that are too unlike, or too unsteady, to compare."
            )
        spare = [state for state in self.states if state not in self.needed_states]
        if spare and self.needed_states:
            lines.append(f"A policy needs {_listed(self.needed_states)}, not {_listed(spare)}.")
        elif self.needed_states:
            lines.append("A policy needs every state.")
        pasts = zip(self.history, ("observation", "action"), strict=True)
        if read := [f"{lags} earlier {noun}{'s' * (lags > 1)}" for lags, noun in pasts if lags]:
            lines.append(
                f"There is hidden state or dead time: the mechanisms also read {_listed(read)}."
            )
        return [*lines, *self.cautions]

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""
        return {
            "domains": sorted(self.domains),
            "changed": sorted(self.changed),
            "suspects": self.suspects,
            "undecided": sorted(self.undecided),
            "deviations": {
                effect: {key: value for key, value in vars(each).items() if np.ndim(value) == 0}
                for effect, each in self.deviations.items()
            },
            "change_points": self.change_points,
            "changed_at": {str(point): list(names) for point, names in self.changed_at.items()},
            "minimal_states": sorted(self.minimal_states),
            "edges": sorted(map(list, self.edges)),
            "changes": {effect: asdict(change) for effect, change in self.changes.items()},
            "change_factors": {
                domain: dict(zip(self.factor_names, values.tolist(), strict=True))
                for domain, values in self.change_factors.items()
            },
            "history": dict(zip(("observations", "actions"), self.history, strict=True)),
            "false_alarm_rate": self.false_alarm_rate,
            "cautions": list(self.cautions),
        }

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def _describe(effect: str, change: Change) -> str:
    findings = []
    if change.in_mean:
        widest = max(change.differences, key=lambda pair: pair.size)
        findings.append(
            f"given the same causes, '{widest.first}' and '{widest.second}' differ by about "
            f"{widest.size:.3g} a step"
        )
    if change.in_noise:
        (quiet, least), *_, (loud, most) = sorted(change.noise.items(), key=lambda item: item[1])
        findings.append(f"its noise runs from {least:.3g} in '{quiet}' to {most:.3g} in '{loud}'")
    return f"The mechanism of {effect} changed: {'; '.join(findings)}."


def _listed(names: list[str] | tuple[str, ...]) -> str:
    if len(names) > MOST_LISTED:
        names = [*names[: MOST_LISTED - 1], f"{len(names) - MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
