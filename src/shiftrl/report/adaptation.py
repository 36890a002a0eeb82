"""What `shiftrl adapt` says about a policy: in sentences, as plain values, and as a page."""

import math
from dataclasses import asdict, dataclass
from typing import Any, final

from shiftrl.control.policy import Policy
from shiftrl.data.trajectories import Trajectories
from shiftrl.experiments.text import counted
from shiftrl.methods.adapted import AdaptedPolicy
from shiftrl.model.explanation import Explanation
from shiftrl.model.units import Parameter
from shiftrl.report.explanation import Estimate, add_explanation
from shiftrl.report.logs import add_logs
from shiftrl.report.page import Page


@final
@dataclass(frozen=True)
class Adaptation:
    """`explanation` is the agent's, if it has one. `notes` come from reading the log."""

    name: str
    log: Trajectories
    explanation: Explanation | None
    policy: Policy
    notes: list[str]
    parameters: dict[str, Parameter]

    def sentences(self) -> list[str]:
        policy = self.policy
        if not isinstance(policy, AdaptedPolicy):
            return ["This agent's method gives no verdict on its policies.", *self.notes]
        lines = [f"Verdict: {policy.verdict}. {policy.reason}"]
        if math.isfinite(policy.value_at_risk):
            low, high = policy.expected_return
            lines.append(
                f"Expect a mean return of {low:.4g} to {high:.4g} an episode (a 90% interval). "
                f"The value at risk is {policy.value_at_risk:.3g}."
            )
        errors = self._by_factor(policy.uncertainty)
        for factor, value in self._by_factor(policy.change_factors).items():
            lines.append(
                f"In {self.name}, {factor} is {value:.2f} with a standard error of "
                f"{errors[factor]:.2g}; {self._neighbours(factor, value)}."
            )
        return [*lines, *map(str, self.parameters.values()), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        policy = self.policy
        about = {"domain": self.name, "transitions": len(self.log), "notes": self.notes}
        if not isinstance(policy, AdaptedPolicy):
            return {"verdict": None} | about
        return {
            "verdict": str(policy.verdict),
            "reason": policy.reason,
            "expected_return": list(policy.expected_return),
            "value_at_risk": policy.value_at_risk,
            "change_factors": self._by_factor(policy.change_factors),
            "uncertainty": self._by_factor(policy.uncertainty),
            "parameters": {name: asdict(each) for name, each in self.parameters.items()},
        } | about

    def page(self) -> Page:
        size = counted(len(self.log), "transition")
        page = Page(f"A policy for {self.name}", f"Adapted from {size}.")
        page.summary(self.sentences())
        if self.explanation is not None and isinstance(self.policy, AdaptedPolicy):
            page.summary(self.explanation.sentences(), "What the agent found in its sources")
            estimate = Estimate(self.policy.change_factors, self.policy.uncertainty)
            add_explanation(page, self.explanation, {self.name: estimate})
        add_logs(page, {self.name: self.log})
        return page

    def _by_factor(self, values: Any) -> dict[str, float]:
        assert self.explanation is not None
        return dict(zip(self.explanation.factor_names, values.tolist(), strict=True))

    def _neighbours(self, factor: str, value: float) -> str:
        assert self.explanation is not None
        sources = {
            name: self._by_factor(values)[factor]
            for name, values in self.explanation.change_factors.items()
        }
        nearest = min(sources, key=lambda name: abs(sources[name] - value))
        return f"the nearest source is {nearest}, at {sources[nearest]:.2f}"
