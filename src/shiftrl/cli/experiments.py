"""The commands that run experiments and report on them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shiftrl._errors import InputError

INTERRUPTED = 130


def run(
    spec: Annotated[str, Argument(metavar="PRESET|FILE.toml", help="What to run.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to resume.")],
    seeds: Annotated[int | None, Option(metavar="N", help="Run seeds 0 to N - 1.")] = None,
    methods: Annotated[str | None, Option(metavar="A,B,C", help="Run these methods.")] = None,
    source_budgets: Annotated[
        str | None, Option(metavar="N,N,N", help="Fit each method within each of these samples.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Local processes; one for each core by default.")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    cpus: Annotated[int, Option(metavar="N", help="With --ray: cores for each cell.")] = 1,
    gpus: Annotated[float, Option(metavar="X", help="With --ray: GPUs for each cell.")] = 0,
) -> None:
    """Run an experiment, and write results.csv and report.html."""
    from shiftrl import experiments

    if ray is None and (cpus, gpus) != (1, 0):
        raise InputError("--cpus and --gpus go with --ray; local workers use what JAX finds")
    if ray is not None and workers is not None:
        raise InputError("--workers counts local processes, and does not go with --ray")
    pool = (
        experiments.LocalWorkers(workers)
        if ray is None
        else experiments.RayCluster(ray, cpus, gpus)
    )
    names = None if methods is None else [name.strip() for name in methods.split(",")]
    try:
        budgets = None if source_budgets is None else list(map(int, source_budgets.split(",")))
    except ValueError:
        raise InputError(
            f"--source-budgets takes whole numbers, as in 10000,30000; got {source_budgets!r}"
        ) from None
    experiment = experiments.load(spec, seeds=seeds, methods=names, source_budgets=budgets)
    try:
        experiments.run(experiment, out, pool=pool)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The same command resumes from what is stored in {out}.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except experiments.CellsFailedError:
        if (out / "results.csv").exists():
            report(out)
        raise
    report(out)


def presets(
    name: Annotated[str | None, Argument(help="The preset to print as TOML.")] = None,
) -> None:
    """List the presets, or print one to copy and edit."""
    from shiftrl.experiments.loading import preset_descriptions, preset_text

    if name is not None:
        typer.echo(preset_text(name).encode(), nl=False)  # TOML is UTF-8, whatever the console is.
        return
    descriptions = preset_descriptions()
    width = max(map(len, descriptions))
    for preset, description in descriptions.items():
        typer.echo(f"{preset:{width}}  {description}")


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run.")],
) -> None:
    """Rebuild a run's report and tables from its stored results."""
    from shiftrl.report import write_report

    for sentence in write_report(folder):
        typer.echo(sentence)
    typer.echo(f"\nResults: {folder / 'results.csv'}\nReport:  {folder / 'report.html'}")
