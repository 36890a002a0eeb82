"""`shiftrl.explain` on public plant logs, beside a ridge regression: `real_logs.py DATA [SET...]`.

DATA holds the folders `pump` (SKAB), `eastman` (Tennessee Eastman), `heater` (TCLab) and `tanks`
(cascaded tanks). Which sensor a fault acts on is model-labelled, from each set's description.
"""

import sys
import warnings
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.stats import ttest_ind

import shiftrl

NEAR = 60
LABELS = ["anomaly", "changepoint"]
ACCELEROMETERS = {"Accelerometer1RMS", "Accelerometer2RMS"}
PUMP_FAULTS = {"other/5": ACCELEROMETERS, "other/7": ACCELEROMETERS, "other/14": {"Thermocouple"}}
EASTMAN_FAULTS = {"d04": {"XMEAS9", "XMEAS21"}, "d06": {"XMEAS1"}, "d11": {"XMEAS9", "XMEAS21"}}


def halves(log):
    return log[: len(log) // 2], log[len(log) // 2 :]


def weakened(log):
    """The same response from a larger command is an actuator at 70% of its strength."""
    return replace(log, actions=log.actions / 0.7)


def pump(folder):
    """A case is its kind and name, then two logs and the truth, or one and its labelled points."""
    healthy = shiftrl.read_log(folder / "anomaly-free")
    for size in (1000, 2300, len(healthy)):
        for start in range(0, len(healthy) - size + 1, size):
            yield "healthy", f"rows {start}+{size}", halves(healthy[start : start + size]), None
    for path in sorted(folder.glob("[ov]*/*.csv")):
        name, log = f"{path.parent.name}/{path.stem}", shiftrl.read_log(path, ignore=LABELS)
        faulty, marked = shiftrl.read_log(path, states=LABELS).observations.T
        start, end = np.flatnonzero(np.diff(faulty))[:2] + 1
        truth = PUMP_FAULTS.get(name, {"Volume Flow RateRMS"})
        yield "fault", name, (log[:start], log[start:end]), truth
        yield "single", name, log, (start, end, *np.flatnonzero(marked))


def eastman(folder):
    valves = [f"XMV{number}" for number in range(1, 12)]
    header = [f"XMEAS{number}" for number in range(1, 42)] + valves
    logs = {p.stem: shiftrl.read_log(p, header=header, action=valves) for p in folder.glob("*.dat")}
    for pair in permutations(("d00", "d00_te")):
        yield "healthy", " to ".join(pair), [logs[name] for name in pair], None
    yield "healthy", "d00_te halves", halves(logs["d00_te"]), None
    for name, truth in EASTMAN_FAULTS.items():
        log = logs[f"{name}_te"]
        yield "healthy", f"{name} before", (logs["d00_te"], log[:160]), None
        yield "fault", f"{name} after", (logs["d00_te"], log[160:]), truth
        yield "fault", f"{name} whole", (logs["d00"], log), truth
        yield "single", name, log, (160,)


def heater(folder):
    logs = {}
    for path in sorted(folder.glob("*.csv")):
        name = path.stem.partition("env_2_")[2].partition("_run")[0]
        logs.setdefault(name, []).append(shiftrl.read_log(path, action="Q1", ignore="Q2"))
    for name, (first, second, third) in logs.items():
        yield "healthy", f"{name} runs 2 and 1", (second, first), None
        yield "healthy", f"{name} runs 2 and 3", (second, third), None
        yield "healthy", f"{name} halves", halves(second), None
        yield "fault", f"{name} weak", (second, weakened(third)), {"T1"}
    for one, other in permutations(logs, 2):
        yield "healthy", f"{one} to {other}", (logs[one][1], logs[other][2]), None


def tanks(folder):
    logs = [
        shiftrl.read_log(folder / "dataBenchmark.csv", action=f"u{part}", states={"y": f"y{part}"})
        for part in ("Est", "Val")
    ]
    for name, (one, other) in zip(("Est", "Val"), (logs, logs[::-1]), strict=True):
        yield "healthy", f"{name} to the other", (one, other), None
        yield "healthy", f"{name} halves", halves(one), None
        yield "fault", f"{name} to the other, weak", (one, weakened(other)), {"y"}


def ours(healthy, other):
    found = shiftrl.explain({"healthy": healthy, "other": other}, baseline="healthy")
    return found.suspects[0], found.changed


def ridge(healthy, other, blocks=6):
    """A ridge regression's residuals in the other log, against those in healthy blocks."""

    def columns(log):
        log = log[log.has_next]
        return np.column_stack([log.observations, log.actions]), log.next_observations

    def squares(x, y, new_x, new_y):
        centre, scale, level = x.mean(0), x.std(0) + 1e-12, y.mean(0)
        u, s, vt = np.linalg.svd((x - centre) / scale, full_matrices=False)
        new, projected, best = ((new_x - centre) / scale) @ vt.T, u.T @ (y - level), []
        for strength in np.logspace(-3, 4, 15):
            shrink = s**2 / (s**2 + strength)
            left = np.sum((y - level - u @ (shrink[:, None] * projected)) ** 2, 0)
            errors = new_y - level - new @ ((s / (s**2 + strength))[:, None] * projected)
            leverage = new**2 @ (1 / (s**2 + strength))
            best.append((left / (len(x) - shrink.sum()) ** 2, errors**2 / (1 + leverage[:, None])))
        chosen = np.argmin([score for score, _ in best], axis=0)
        return np.column_stack([best[pick][1][:, column] for column, pick in enumerate(chosen)])

    x, y = columns(healthy)
    fold = np.arange(len(x)) * blocks // len(x)
    own = [squares(x[fold != k], y[fold != k], x[fold == k], y[fold == k]) for k in range(blocks)]
    new = np.array_split(squares(x, y, *columns(other)), blocks)
    own, new = (np.log([part.mean(0) + 1e-18 for part in each]) / 2 for each in (own, new))
    ratios = new.mean(0) - own.mean(0)
    chances = ttest_ind(new, own, equal_var=False, alternative="greater").pvalue * len(ratios)
    changed = np.array(healthy.names)[(chances < 0.01) & (ratios > np.log(1.3))]
    return healthy.names[ratios.argmax()], set(changed.tolist())


def run(name, cases):
    tally = Counter()
    for kind, case, logs, truth in cases:
        tally[kind] += 1
        if kind == "single":
            found = shiftrl.explain(logs)
            gaps = np.abs(np.subtract.outer(found.change_points, truth))
            tally["starts found"] += bool(np.any(gaps[:, 0] <= NEAR))
            tally["stray points"] += int(np.sum(np.all(gaps > NEAR, axis=1)))
            firsts = {point: effects[0] for point, effects in found.changed_at.items()}
            print(f"  {name} {case}, fault at {truth[0]}: {firsts}", flush=True)
            continue
        results = {"shiftrl": ours(*logs), "ridge": ridge(*logs)}
        for method, (first, changed) in results.items():
            if kind == "healthy":
                tally[f"{method} alarms"] += bool(changed)
            else:
                tally[f"{method} first suspect right"] += first in truth
                tally[f"{method} right and changed"] += first in truth & changed
        said = "; ".join(f"{k} {first}, {len(v)} changed" for k, (first, v) in results.items())
        print(f"  {name} {case}, {kind}: {said}", flush=True)
    return tally


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sets, total = {each.__name__: each for each in (pump, eastman, heater, tanks)}, Counter()
    for name in sys.argv[2:] or sets:
        tally = run(name, sets[name](Path(sys.argv[1], name)))
        total.update(tally)
        print(f"{name}: {dict(sorted(tally.items()))}", flush=True)
    print(f"all: {dict(sorted(total.items()))}")
