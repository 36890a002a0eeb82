"""The report of a transfer run."""

from collections import Counter
from importlib import import_module

import numpy as np

from shiftrl.experiments.results import Results
from shiftrl.experiments.statistics import MIN_PAIRS
from shiftrl.experiments.text import counted
from shiftrl.report import findings, returns
from shiftrl.report.explanation import Estimate, add_explanation
from shiftrl.report.page import Page
from shiftrl.report.tables import Table, number

IMAGE_SECTIONS: tuple[str, ...] = ("sprites", "vision")
"""Modules of this package whose `add_sections(page, results)` show what was seen in images."""


def design(results: Results) -> str:
    spec = results.spec
    return f"{counted(len(spec.sources), 'source')}, {counted(len(spec.targets), 'target')}"


def opening(results: Results) -> dict[str, list[str]]:
    return {
        "What changed": findings.what_changed(results),
        "How adaptation did": findings.how_adaptation_did(results),
    }


def add_sections(page: Page, results: Results) -> None:
    if explanations := results.explanations():
        add_explanation(page, explanations[0], _estimates(results))
    _add_verdicts(page, results)
    if any(record.images for record in results.records.values()):
        for module in IMAGE_SECTIONS:
            import_module(f"shiftrl.report.{module}").add_sections(page, results)
    if returns.learning_curves(results):
        page.heading("Learning")
        page.figure(
            returns.draw_learning(results),
            "The greedy policy's return at each checkpoint, averaged over the sources. "
            "With several seeds, the line is their mean and the band is their range.",
        )
    _add_returns(page, results)
    _add_costs(page, results)


def _estimates(results: Results) -> dict[str, Estimate]:
    # Each seed learns its own coordinates for θ, so only the first seed's fit the drawn graph.
    first = results.of(results.reference)[0]
    return {
        score.target: Estimate(values, score.uncertainty or [0.0] * len(values))
        for score in first.scores
        if score.budget == results.spec.main_budget and (values := score.change_factors)
    }


def _add_verdicts(page: Page, results: Results) -> None:
    rows = []
    for target in results.spec.targets:
        scores = results.scores(results.reference, target, results.spec.main_budget).values()
        verdicts = Counter(score.verdict for score in scores if score.verdict).most_common()
        if not verdicts:
            continue
        tally = ", ".join(f"{verdict} ({count} of {len(scores)})" for verdict, count in verdicts)
        usual = verdicts[0][0]
        reason = next(score.reason for score in scores if score.verdict == usual)
        scale, measured = returns.scale_of(results), float(np.mean([one.returns for one in scores]))
        intervals = [one.expected_return for one in scores if one.expected_return]
        expected = (
            " to ".join(number(end, scale) for end in np.mean(intervals, 0)) if intervals else "–"
        )
        risks = [one.value_at_risk for one in scores if one.value_at_risk is not None]
        risk = number(float(np.median(risks)), scale) if risks else "–"
        verdict = tally if len(scores) > 1 else usual
        rows.append([target, verdict, reason or "", expected, number(measured, scale), risk])
    if rows:
        page.heading("Whether to trust it")
        header = ["Target", "Verdict", "Why", "Expected return", "Measured", "Value at risk"]
        page.table(
            Table(header, rows, labels=3),
            f"What {results.reference} said of its own policy before it was scored, beside the "
            "mean return that it then earned. The expected return is a 90% interval, averaged over "
            "the seeds. The value at risk is how far its lower end lies below what the right θ "
            "would earn.",
        )


def _add_returns(page: Page, results: Results) -> None:
    spec = results.spec
    unit = "evaluation episodes of the one seed" if spec.seeds == 1 else "seeds"
    narrow = " So few seeds make the intervals too narrow." if 1 < spec.seeds < MIN_PAIRS else ""
    page.heading("Returns in the targets")
    page.figure(
        returns.draw_returns(results),
        f"With {counted(spec.main_budget, 'target transition')}. Dots are {unit}. The tick is "
        f"their interquartile mean, and the bar is its 95% bootstrap interval.{narrow}",
    )
    marks = (
        f"● is below and ○ is above {results.reference}, by a two-sided Wilcoxon signed-rank test "
        "at 5%, paired by seed and not corrected for the number of comparisons."
        if spec.seeds >= MIN_PAIRS
        else f"Wilcoxon marks are withheld, because they need at least {MIN_PAIRS} seeds."
    )
    means, interquartile = returns.mean_table(results), returns.interquartile_table(results)
    page.table(means, f"Mean ± standard deviation over {unit}. {marks}")
    page.table(interquartile, f"Interquartile mean and its 95% bootstrap interval, over {unit}.")
    means.export(results.folder.path / "tables", "mean")
    interquartile.export(results.folder.path / "tables", "interquartile-mean")
    if gaps := returns.gap_table(results):
        page.table(
            gaps,
            f"The share of the gap from pooled to oracle that is closed with a budget of "
            f"{spec.main_budget:,}. Targets in which the oracle has no clear lead are left out.",
        )
        gaps.export(results.folder.path / "tables", "gap-closed")
    if len(spec.budgets) > 1:
        page.figure(
            returns.draw_budgets(results),
            "Return against the target transitions allowed: interquartile means with their 95% "
            "bootstrap intervals.",
        )
    if len(results.by_source_budget) > 1:
        page.heading("Return against source samples")
        page.figure(
            returns.draw_source_budgets(results),
            "Each method was fitted anew within each budget, which covers all that it drew from "
            f"the sources. The rest of this page is for {results.source_budget:,}.",
        )
        table = returns.source_budget_table(results)
        page.table(table, "The mean over the seeds, and the worst seed in brackets.")
        table.export(results.folder.path / "tables", "source-budgets")


def _add_costs(page: Page, results: Results) -> None:
    page.heading("What it cost")
    page.table(
        returns.cost_table(results),
        "Samples are counted by the runner, and include exploration and the tests of checkpoints. "
        "Times are medians and include compilation. Every policy was scored on the same "
        f"{counted(results.spec.episodes, 'episode')} for its seed, which no method saw.",
    )
