"""A transfer spec as cells: checked first, then run, then gathered into results.csv."""

from dataclasses import replace
from itertools import product

from shiftrl.data.domain import SimulatedDomain, check_domain_count, simulated
from shiftrl.experiments import building
from shiftrl.experiments.cell import Cell, trains_on_target
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.jobs import Pool
from shiftrl.experiments.results import Results
from shiftrl.experiments.transfer import Spec, cell_name
from shiftrl.methods.budget import Budget


def check(spec: Spec) -> None:
    """Make every environment and method once, so that a slip costs seconds and not a run."""
    for label in [*spec.methods, *spec.settings]:
        building.method(spec, label, seed=0)
    check_domain_count(spec.sources)
    domains = {}
    for role in ("sources", "targets"):
        for name, make in building.environments(spec, role).items():
            with building.blaming(f"{role}.{name}"):
                domains[f"{role}.{name}"] = SimulatedDomain(make)
    simulated(domains)
    with building.blaming("source_budgets"):
        sources = dict(list(domains.items())[: len(spec.sources)])
        Budget.of(min(spec.source_budgets or [], default=None), sources)


def run(spec: Spec, folder: RunFolder, pool: Pool) -> None:
    try:
        folder.complete(_cells(spec), pool)
    finally:
        Results.read(folder).write_csv()


def _cells(spec: Spec) -> dict[str, Cell]:
    sources = building.environments(spec, "sources")
    targets = building.environments(spec, "targets")
    cells = {}
    for seed, label in product(range(spec.seeds), spec.methods):
        method = building.method(spec, label, seed)
        cell = Cell(label, seed, method, sources, targets, spec.budgets, spec.episodes)
        if trains_on_target(method):  # Each target is a whole training, and so a cell.
            for name, make in targets.items():
                cells[cell_name(label, seed, name)] = replace(cell, targets={name: make})
            continue
        budgets: list[int | None] = [*(spec.source_budgets or [])]
        for samples in budgets or [None]:
            limited = building.method(spec, label, seed, samples)
            name = cell_name(label, seed, samples=samples)
            cells[name] = replace(cell, method=limited, source_budget=samples)
    return cells
