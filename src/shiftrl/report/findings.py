"""What a transfer run found, in plain sentences."""

from shiftrl.experiments.results import Results
from shiftrl.experiments.statistics import clearly_above, compare
from shiftrl.experiments.text import counted, listed
from shiftrl.report.returns import gap_closed, scale_of
from shiftrl.report.tables import number, percentage


def what_changed(results: Results) -> list[str]:
    explanations = results.explanations()
    if not explanations:
        return []
    first, seeds = explanations[0], len(explanations)
    if seeds == 1:
        return first.sentences()
    changes = sum(other.changed == first.changed for other in explanations)
    states = sum(other.minimal_states == first.minimal_states for other in explanations)
    return [
        *first.sentences(),
        f"That is the first seed's finding. Of {seeds} seeds, {changes} find the same changes and "
        f"{states} the same needed states.",
    ]


def how_adaptation_did(results: Results) -> list[str]:
    budget = results.spec.main_budget
    return [
        " ".join([_score(results, target, budget), *_rivals(results, target, budget)])
        for target in results.spec.targets
        if results.scores(results.reference, target, budget)
    ]


def _score(results: Results, target: str, budget: int) -> str:
    method, scale = results.reference, scale_of(results)
    sample = results.sample(method, target, budget)
    scores = list(results.scores(method, target, budget).values())
    drawn = counted(max(score.target_samples for score in scores), "target transition")
    sentence = f"In {target}, {method} scores {number(sample.mean(), scale)} from {drawn}"

    yardsticks = {
        label: results.sample(label, target, budget)
        for label in (results.named("pooled"), results.named("oracle"))
        if label is not None and label != method and results.scores(label, target, budget)
    }
    if yardsticks:
        parts = (f"{number(one.mean(), scale)} for {label}" for label, one in yardsticks.items())
        sentence += f", against {listed(parts)}"
    if len(yardsticks) == 2:
        share = gap_closed(results, method, target)
        if share is None:
            sentence += ", which leaves no clear gap for adaptation to close"
        else:
            sentence += f": it closes {percentage(share)} of the gap"
    return f"{sentence}."


def _rivals(results: Results, target: str, budget: int) -> list[str]:
    """Which methods matched or beat the reference on the same budget."""
    by_standing: dict[int, list[str]] = {1: [], 0: [], -1: []}
    for method in results.methods:
        on_budget = any(score.budget for score in results.scores(method, target, budget).values())
        if on_budget and method != results.reference:
            mean = number(results.sample(method, target, budget).mean(), scale_of(results))
            by_standing[_standing(results, method, target, budget)].append(f"{method} ({mean})")
    outcomes = {"It is behind": by_standing[1], "It is not clearly apart from": by_standing[0]}
    return [f"{outcome} {listed(names)}." for outcome, names in outcomes.items() if names]


def _standing(results: Results, method: str, target: str, budget: int) -> int:
    """1 above the reference and −1 below: as the table marks it, if the seeds allow its test."""
    pair = method, results.reference
    mark = compare(*(results.returns(label, target, budget) for label in pair))
    theirs, ours = (results.sample(label, target, budget) for label in pair)
    return clearly_above(theirs, ours) - clearly_above(ours, theirs) if mark is None else mark
