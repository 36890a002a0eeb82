"""How far apart the domains are, in the units of their logs. It draws nothing, so it loads fast."""

from collections.abc import Mapping
from datetime import UTC, datetime

from shiftrl.data.intervals import at_one_interval
from shiftrl.data.logs import Logs
from shiftrl.data.trajectories import Trajectories
from shiftrl.experiments.text import counted
from shiftrl.model.explanation import Explanation
from shiftrl.report.tables import Table

PRINTED_PAIRS, PRINTED_SUSPECTS = 6, 10
SOON = 10
DATED = 3e8, 1e10
"""Times in this range of seconds, from 1979 on, are shown as dates."""

RANKING = (
    "The likeliest origin comes first. Errors are those of the baseline's model one step ahead, in "
    "the signal's own units, and the usual error is the baseline's against itself."
)
LEGEND = (
    "Given the same causes, the gap is the root-mean-square difference between the two domains' "
    "expected values, and the shift is the mean difference, both in the effect's own units. "
    "The noise ratio compares standard deviations. Shift and ratio go from the first to the second."
)


def scope(found: Explanation, logs: Logs) -> str:
    transitions = counted(sum(map(len, logs.values())), "transition")
    return (
        f"{transitions} from {counted(len(logs), 'domain')}, "
        f"tested at a false-alarm rate of {100 * found.false_alarm_rate:g}%."
    )


def differences(found: Explanation, most_pairs: int) -> Table:
    """For each changed mechanism, the pairs of domains that are furthest apart."""
    rows = []
    for effect, change in found.changes.items():
        for pair in change.differences[:most_pairs]:
            mean = [f"{pair.size:.3g}", f"{pair.shift:+.3g}"] if change.in_mean else ["same"] * 2
            noise = f"{pair.noise_ratio:.3g}" if change.in_noise else "same"
            rows.append([effect, pair.first, pair.second, *mean, noise])
        if (more := len(change.differences) - most_pairs) > 0:
            rows.append([effect, f"and {counted(more, 'closer pair')}", "", "", "", ""])
    return Table(["Effect", "From", "To", "Gap", "Shift", "Noise ratio"], rows, labels=3)


def log_of(found: Explanation, logs: Mapping[str, Trajectories], effect: str) -> Trajectories:
    """The transitions that the deviation of `effect` counts. `logs` are at one interval."""
    name = found.deviations[effect].domain if len(logs) > 1 else found.domains[0]
    return logs[name]


def onset(found: Explanation, logs: Mapping[str, Trajectories], effect: str) -> str:
    row, times = found.deviations[effect].onset, log_of(found, logs, effect).times
    if row < SOON:
        return "the start"
    if times is None:
        return f"transition {row:,}"
    dated = DATED[0] < times[row] < DATED[1]
    time = (
        f"{datetime.fromtimestamp(times[row], UTC):%Y-%m-%d %H:%M:%S}"
        if dated
        else f"time {times[row]:g}"
    )
    return f"transition {row:,} ({time})"


def sentences(found: Explanation, logs: Mapping[str, Trajectories]) -> list[str]:
    lines = found.sentences()
    if first := found.origin:
        lines[0] += f" It began at {onset(found, logs, first)}."
    return lines


def ranking(found: Explanation, logs: Mapping[str, Trajectories], most: int | None = None) -> Table:
    rows = []
    for effect in found.suspects[:most]:
        row = [effect, found.finding(effect), "", "", "", "", ""]
        if (each := found.deviations.get(effect)) is not None:
            place = (
                [each.domain, onset(found, logs, effect)] if effect in found.changed else ["", ""]
            )
            row[2:] = *place, f"{each.size:.3g}", f"{each.shift:+.2g}", f"{each.usual_size:.3g}"
        rows.append(row)
    header = ["Suspect", "Changed", "In", "Since", "Error", "Mean error", "Usual error"]
    return Table(header, rows, labels=4)


def as_text(found: Explanation, logs: Logs) -> str:
    even, _ = at_one_interval(logs)
    lines = [scope(found, logs), "", *sentences(found, even)]
    tables = {RANKING: ranking(found, even, PRINTED_SUSPECTS)} if found.changed else {}
    if len(logs) > 2 and found.changed:
        tables[LEGEND] = differences(found, PRINTED_PAIRS)
    for legend, table in tables.items():
        widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
        sides = ["<" if index < table.labels else ">" for index in range(len(widths))]
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        lines += ["", *(layout.format(*row).rstrip() for row in [table.header, *table.rows])]
        lines += ["", legend]
    return "\n".join(lines)
