"""What changed between domains, and where."""

from dataclasses import asdict, dataclass
from typing import Any, final

import numpy as np
from jaxtyping import Float

from shiftrl._storage import stored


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
@stored("explanation")
@dataclass(frozen=True, eq=False)
class Explanation:
    """The graph that the domains share, and the mechanisms in which they differ.

    `change_factors` is θ for each domain, in standard deviations over the domains. Its entries
    are named by `factor_names`; `minimal_factors` marks those that a policy needs, θ_min.
    `cautions` says what the data could not tell. `history` is how many earlier observations, and
    how many earlier actions, the mechanisms read. `inferred` states were read from images.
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

    @property
    def edges(self) -> set[tuple[str, str]]:
        """Every (cause, effect). A state's edge to itself means that it depends on its past."""
        return {(cause, effect) for effect, causes in self.parents.items() for cause in causes}

    @property
    def changed(self) -> set[str]:
        """The effects whose mechanism differs between domains."""
        return set(self.changes)

    @property
    def minimal_states(self) -> set[str]:
        """The states that a policy needs, s_min: the ancestors of the reward or of termination."""
        return set(self.needed_states)

    @property
    def factor_table(self) -> Float[np.ndarray, "domains factors"]:
        """`change_factors` with a row for each domain."""
        return np.array(list(self.change_factors.values()))

    def sentences(self) -> list[str]:
        """The findings in plain words."""
        lines = [_describe(effect, change) for effect, change in self.changes.items()]
        same = [effect for effect in self.effects if effect not in self.changes]
        if not lines and self.inferred:
            lines.append(
                f"No mechanism changed in these data: the {len(self.domains)} domains differ at "
                "most in how they look."
            )
        elif not lines:
            lines.append(
                f"The {len(self.domains)} domains do not differ: no mechanism changed in these "
                "data. If they should, check that each setting reaches its environment."
            )
        elif same:
            lines.append(f"No change was found in {_listed(same)}.")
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
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
