"""The report of a lifelong run."""

from typing import NamedTuple

import numpy as np

from shiftrl.experiments import lifelong_cells
from shiftrl.experiments.lifelong_cells import Results
from shiftrl.experiments.text import counted, folder_name, listed
from shiftrl.report import lifelong_figures as figures
from shiftrl.report.page import Page
from shiftrl.report.tables import Table, number

REFERENCE = "rmax"
PRIORS = ("d_max", "max_gain")


class Score(NamedTuple):
    """A method's means over the scored tasks. A ratio is None where it would mean nothing."""

    by_seed: np.ndarray
    regret: float | None
    return_ratio: float | None = None
    regret_ratio: float | None = None


class Prior(NamedTuple):
    """A stated assumption, the least value that is true in each seed, and how often it fell."""

    method: str
    name: str
    stated: float
    needed: list[float]
    dropped: int | None
    seeds: int

    @property
    def held(self) -> int:
        return sum(needed <= self.stated + 1e-9 for needed in self.needed)


def design(results: Results) -> str:
    return f"γ = {results.spec.gamma:g}"


def opening(results: Results) -> dict[str, list[str]]:
    names = results.spec.scenarios
    return {
        "How the agents did": [_finding(results, name) for name in names],
        "Were the priors true?": [line for name in names for line in _verdicts(results, name)],
    }


def add_sections(page: Page, results: Results) -> None:
    for scenario in results.spec.scenarios:
        _add_scenario(page, results, scenario)


def _add_scenario(page: Page, results: Results, scenario: str) -> None:
    page.heading(scenario)
    episodes, steps = results.spec.duration(scenario)
    table = _score_table(results, scenario)
    table.export(results.folder.path / "tables", folder_name(scenario))
    page.table(
        table,
        f"Discounted return per episode in {_scored_tasks(results, scenario)}: mean ± standard "
        f"deviation over seeds. Each task has {counted(episodes, 'episode')} of at most "
        f"{counted(steps, 'step')}. Regret is measured from the best policy for that length.",
    )
    page.figure(
        figures.draw_overview(results, scenario),
        "Means over seeds, with one standard error. Where the tasks have tables, the dashed line "
        f"is optimal. Curves against episode are of {_scored_tasks(results, scenario)}. Agents "
        "that act alike hide each other's curves.",
    )
    page.figure(figures.draw_single_tasks(results, scenario), "Learning within single tasks.")
    if priors := _priors(results, scenario):
        page.table(
            _prior_table(priors),
            "The least true value comes from the tasks' tables, which no agent sees: median over "
            "seeds.",
        )
    tighter = figures.tightenings(results, scenario)
    plain = [method for method in results.played[scenario] if method not in tighter]
    rest = f"{listed(plain)}: no tighter than RMax before the first step." if plain else ""
    if tighter:
        page.figure(
            figures.draw_bounds(results, scenario),
            "Where each agent's bound on Q* is tighter than RMax's highest reward / (1 − γ), as "
            "the last task begins. A cell is a state, in rows from the top left, averaged over "
            f"actions and seeds. {rest}",
        )
    else:
        page.text(rest)


def _scored_tasks(results: Results, scenario: str) -> str:
    plan = results.spec.scenarios[scenario]
    first, last = plan.first_scored + 1, plan.length
    return f"task {last}" if first == last else f"tasks {first}–{last}"


def _scores(results: Results, scenario: str) -> dict[str, Score]:
    first = results.spec.scenarios[scenario].first_scored
    scores = {}
    for method in results.played[scenario]:
        by_seed = results.returns(scenario, method)[:, first:].mean(axis=(1, 2))
        optimal = results.optimal(scenario, method)
        regret = None if optimal is None else optimal[:, first:].mean() - by_seed.mean()
        scores[method] = Score(by_seed, regret)
    if REFERENCE not in scores:
        return scores
    base = scores[REFERENCE]
    return {
        method: score._replace(
            return_ratio=_ratio(score.by_seed.mean(), base.by_seed.mean()),
            regret_ratio=_ratio(score.regret, base.regret),
        )
        for method, score in scores.items()
    }


def _ratio(value: float | None, base: float | None) -> float | None:
    return None if value is None or base is None or base <= 0 else value / base


def _score_table(results: Results, scenario: str) -> Table:
    scores = _scores(results, scenario)
    scale = max(abs(score.by_seed.mean()) for score in scores.values())
    rows = []
    for method, (by_seed, regret, *ratios) in scores.items():
        spread = f" ± {number(by_seed.std(ddof=1), scale)}" if len(by_seed) > 1 else ""
        return_ratio, regret_ratio = ("–" if one is None else number(one, 10) for one in ratios)
        lost = "–" if regret is None else number(regret, scale)
        rows.append(
            [method, number(by_seed.mean(), scale) + spread, return_ratio, lost, regret_ratio]
        )
    return Table(["Method", "Return", "Return ÷ RMax", "Regret", "Regret ÷ RMax"], rows)


def _finding(results: Results, scenario: str) -> str:
    scores = _scores(results, scenario)
    means = {method: float(score.by_seed.mean()) for method, score in scores.items()}
    best = max(means, key=means.__getitem__)
    sentence = (
        f"{scenario}, {_scored_tasks(results, scenario)}: {best} has the highest mean return, "
        f"{number(means[best])}"
    )
    if best != REFERENCE and REFERENCE in means:
        sentence += f" against {number(means[REFERENCE])} for {REFERENCE}"
        if scores[best].regret_ratio is not None:
            sentence += f", and {scores[best].regret_ratio:.2f} of its regret"
    floor = means.get(REFERENCE, -np.inf)
    if harmed := [method for method in means if means[method] < floor - 0.05 * abs(floor)]:
        sentence += f". More than 5% below {REFERENCE}: {listed(harmed)}"
    return f"{sentence}."


def _priors(results: Results, scenario: str) -> list[Prior]:
    priors = []
    for method, seeds in results.played[scenario].items():
        agent = lifelong_cells.agent(results.spec, method)
        dropped = sum(played.refutation is not None for played in seeds.values())
        for name in PRIORS:
            if (stated := getattr(agent, name, None)) is not None:
                truths = (getattr(results.truths[scenario][seed], name) for seed in seeds)
                needed = [value for value in truths if value is not None]
                tested = dropped if getattr(agent, "refute", False) else None
                priors.append(Prior(method, name, stated, needed, tested, len(seeds)))
    return priors


def _prior_table(priors: list[Prior]) -> Table:
    rows = [
        [
            prior.method,
            f"{prior.name} = {prior.stated:g}",
            f"{np.median(prior.needed):.3g}" if prior.needed else "unknown",
            f"{prior.held} of {prior.seeds}" if prior.needed else "unknown",
            "never tested" if prior.dropped is None else f"{prior.dropped} of {prior.seeds}",
        ]
        for prior in priors
    ]
    header = ["Method", "Prior", "Least true value", "Seeds where true", "Dropped by the agent"]
    return Table(header, rows, labels=2)


def _verdicts(results: Results, scenario: str) -> list[str]:
    """For each kind of prior, which of its stated values were true."""
    sentences = []
    for name in PRIORS:
        priors = [prior for prior in _priors(results, scenario) if prior.name == name]
        if checked := {prior.stated: prior for prior in priors if prior.needed}:
            verdicts = [_verdict(checked[stated]) for stated in sorted(checked)]
            needed = np.median(priors[0].needed)
            sentences.append(
                f"{scenario}: the tasks need a {name} of {needed:.3g} (median over seeds). "
                f"The prior {listed(verdicts)}."
            )
    return sentences


def _verdict(prior: Prior) -> str:
    if prior.held in (0, prior.seeds):
        return f"{prior.stated:g} was {'true' if prior.held else 'false'}"
    return f"{prior.stated:g} was false in {prior.seeds - prior.held} of {prior.seeds} seeds"
