"""How far apart the domains are, in the units of their logs. It draws nothing, so it loads fast."""

from shiftrl.data.logs import Logs
from shiftrl.experiments.text import counted
from shiftrl.model.explanation import Explanation
from shiftrl.report.tables import Table

PRINTED_PAIRS = 6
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


def as_text(found: Explanation, logs: Logs) -> str:
    lines = [scope(found, logs), "", *found.sentences()]
    table = differences(found, PRINTED_PAIRS)
    if table.rows:
        widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
        sides = ["<" if index < table.labels else ">" for index in range(len(widths))]
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        lines += ["", *(layout.format(*row).rstrip() for row in [table.header, *table.rows])]
        lines += ["", LEGEND]
    return "\n".join(lines)
