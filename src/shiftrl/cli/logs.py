"""The commands that work from logs."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl._progress import shown_on_terminal
from shiftrl.cli.reading import reads_logs

REPORT = "report.html"
FINDINGS = "explanation.json"


AsJson = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]

Seed = Annotated[int, Option(metavar="N", min=0, help="The random seed.")]
Paths = Annotated[
    list[Path], Argument(metavar="LOGS", help="Tables, folders of them, or Minari datasets.")
]


@reads_logs
def explain(
    reading: dict[str, Any],
    logs: Paths,
    baseline: Annotated[str | None, Option(metavar="NAME", help="The healthy domain.")] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a report here.")] = None,
    false_alarm_rate: Annotated[
        float, Option(metavar="RATE", help="The chance of reporting any change that is not there.")
    ] = 0.01,
    seed: Seed = 0,
) -> None:
    """Say what differs between the domains in LOGS, or when a single log changed."""
    import shiftrl

    if out is not None:
        _refuse_to_overwrite(out, [out / REPORT, out / FINDINGS])
    with shown_on_terminal():
        data = shiftrl.read_logs(logs, **reading)
        found = shiftrl.explain(data, seed, false_alarm_rate, baseline=baseline)

    sizes = {name: len(log) for name, log in data.items()}
    findings = _json(found.to_dict() | {"transitions": sizes, "dropped_rows": data.dropped})
    if out is not None:
        from shiftrl.report.logs import explanation_page

        explanation_page(found, data).write(out / REPORT)
        write_atomically(out / FINDINGS, findings + "\n")
    if as_json:
        typer.echo(findings)
        return
    from shiftrl.report.changes import as_text

    typer.echo(as_text(found, data))
    if out is not None:
        typer.echo(f"\nReport: {out / REPORT}")


@reads_logs
def fit(
    reading: dict[str, Any],
    logs: Paths,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the agent and its report.")],
    as_json: AsJson = False,
    seed: Seed = 0,
) -> None:
    """Learn a policy for machines like those in LOGS, with no simulator."""
    import shiftrl
    from shiftrl.report.fitting import Fitting

    _refuse_to_overwrite(out, out.glob("[!.]*"))
    with shown_on_terminal():
        data = shiftrl.read_logs(logs, **reading)
        agent = shiftrl.AdaRL(seed=seed).fit(data)
    agent.save(out)
    result = Fitting(agent, data, agent.adapt())
    result.page().write(out / REPORT)
    if as_json:
        typer.echo(_json(result.to_dict()))
    else:
        typer.echo("\n".join([*agent.explanation.sentences(), *data.notes, *result.sentences()]))
        typer.echo(f"\nAgent: {out}\nReport: {out / REPORT}")


def export(
    policy: Annotated[
        Path, Argument(metavar="POLICY", help="The folder of a saved policy, or of an agent.")
    ],
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
) -> None:
    """Write POLICY as one ONNX file. An agent gives the policy that needs no target data."""
    import shiftrl

    loaded = shiftrl.load(policy)
    if isinstance(loaded, shiftrl.AdaRL):
        loaded = loaded.adapt()
    if not hasattr(loaded, "export"):
        raise InputError(f"{policy} holds an agent; make a policy of it with `shiftrl adapt`")
    loaded.export(file)
    typer.echo(f"Wrote {file}, for {loaded.interface}.")


@reads_logs
def adapt(
    reading: dict[str, Any],
    agent: Annotated[Path, Argument(metavar="AGENT", help="The folder of a saved agent.")],
    log: Annotated[Path, Argument(metavar="LOG", help="The log of the new domain.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the policy and its report.")],
    as_json: AsJson = False,
    target: Annotated[
        str | None, Option(metavar="NAME", help="The domain to adapt to, if LOG holds several.")
    ] = None,
    known: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE.NAME=VALUE",
            help="A source's known parameter; repeat, to have the target's reported.",
        ),
    ] = None,
) -> None:
    """Adapt AGENT to the domain in LOG, and say whether to trust the policy."""
    import shiftrl
    from shiftrl.data.logs.alignment import aligned
    from shiftrl.report.adaptation import Adaptation

    _refuse_to_overwrite(out, out.glob("[!.]*"))
    method = shiftrl.load(agent)
    if not hasattr(method, "adapt"):
        raise InputError(f"{agent} holds a policy; adapt needs the agent that `fit` made")
    with shown_on_terminal():
        logs = shiftrl.read_logs(log, **reading)
        name = _target(list(logs), target, log)
        try:
            data, assumed = aligned(logs[name], method.interface)
        except InputError as error:
            raise InputError(f"{log}: {error}") from error
        policy = method.adapt(data)

    explanation = getattr(method, "explanation", None)
    if known and explanation is None:
        raise InputError("--known needs an agent with change factors, such as AdaRL's")
    parameters = method.in_units(policy, _parameters(known)) if known else {}
    result = Adaptation(name, data, explanation, policy, [*logs.notes, *assumed], parameters)
    page = result.page()
    policy.save(out)
    page.write(out / REPORT)
    if as_json:
        typer.echo(_json(result.to_dict() | {"dropped_rows": logs.dropped}))
    else:
        typer.echo("\n".join(result.sentences()))
        typer.echo(f"\nPolicy: {out}\nReport: {out / REPORT}")


def _parameters(known: list[str]) -> dict[str, dict[str, float]]:
    parameters: dict[str, dict[str, float]] = {}
    for each in known:
        try:
            label, value = each.rsplit("=", 1)
            source, name = label.rsplit(".", 1)
            parameters.setdefault(name.strip(), {})[source.strip()] = float(value)
        except ValueError:
            raise InputError(f"--known takes such as north.mass=1.5, got {each!r}") from None
    return parameters


def _target(names: list[str], wanted: str | None, log: Path) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"{log} holds {', '.join(map(repr, names))}; choose one with --target")


def _refuse_to_overwrite(out: Path, files: Iterable[Path]) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file; --out needs a folder")
    if taken := next((file for file in files if file.exists()), None):
        raise InputError(f"{out} already holds {taken.name}; choose another folder for --out")


def _json(values: Mapping[str, Any]) -> str:
    # JSON has no NaN or infinity, so they become null.
    return json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), indent=2)
