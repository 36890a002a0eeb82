"""The report of `shiftrl fit`: what a policy from logs should earn, beside their controller."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

from shiftrl.data.logs import Logs
from shiftrl.experiments.text import counted
from shiftrl.methods.adapted import AdaptedPolicy
from shiftrl.methods.adarl import AdaRL
from shiftrl.model.trials import Logged
from shiftrl.report.explanation import add_explanation
from shiftrl.report.logs import add_logs
from shiftrl.report.page import Page
from shiftrl.report.tables import Table

BESIDE = (
    "The policy's returns are from the model, on each log's own starts and inputs, corrected by "
    "the model's errors on rows that it never fitted."
)


@final
@dataclass(frozen=True)
class Fitting:
    """An `agent` that was fitted to `logs` alone, and its `policy` for a machine yet unseen."""

    agent: AdaRL
    logs: Logs
    policy: AdaptedPolicy

    def sentences(self) -> list[str]:
        (low, high), logged = self.policy.expected_return, self._logged
        return [
            f"Verdict: {self.policy.verdict}. {self.policy.reason}",
            f"In a machine like these, expect a mean return of {low:.4g} to {high:.4g} over "
            f"{self._steps:,} steps (a 90% interval). The controller that wrote the logs earned "
            f"{logged.returns.mean():.4g}.",
            f"The policy reads {self.agent.interface.observations}, and gives "
            f"{self.agent.interface.actions}.",
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": str(self.policy.verdict),
            "reason": self.policy.reason,
            "expected_return": list(self.policy.expected_return),
            "episode_steps": self._steps,
            "sources": {
                name: {"logged_return": earned, "policy_return": expected}
                for name, (earned, expected) in self._returns.items()
            },
            "explanation": self.agent.explanation.to_dict(),
            "notes": self.logs.notes,
            "dropped_rows": self.logs.dropped,
        }

    def page(self) -> Page:
        rows = counted(sum(map(len, self.logs.values())), "transition")
        page = Page("A policy from logs", f"Fitted to {rows} of {len(self.logs)} machines.")
        self.add_to(page)
        return page

    def add_to(self, page: Page) -> None:
        found = self.agent.explanation
        page.summary(self.sentences(), "What to expect")
        rows = [[name, *(f"{x:.4g}" for x in pair)] for name, pair in self._returns.items()]
        page.table(Table(["Machine", "Its controller earned", "The policy should"], rows), BESIDE)
        page.summary([*found.sentences(), *self.logs.notes], "What differs between the machines")
        add_explanation(page, found)
        add_logs(page, self.logs)

    @property
    def _returns(self) -> Mapping[str, tuple[float, float]]:
        earned, leads = self._logged.returns, self._logged.leads
        pairs = zip(earned.tolist(), (earned + leads).tolist(), strict=True)
        return dict(zip(self.agent.explanation.domains, pairs, strict=True))

    @property
    def _steps(self) -> int:
        trials = self.agent.policies[0].trials
        assert trials is not None
        return trials.steps

    @property
    def _logged(self) -> Logged:
        trials = self.agent.policies[0].trials
        assert trials is not None and trials.logged is not None
        return trials.logged
