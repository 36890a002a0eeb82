"""From the CSV logs of six ovens to a controller for a seventh: `python examples/fleet.py FOLDER`.

The simulator only stands in for the plant. shiftrl sees nothing but the logs.
"""

import csv
import sys
from pathlib import Path

import gymnasium
import numpy as np

import shiftrl
from shiftrl.envs.thermal import PIController
from shiftrl.report.fitting import Fitting
from shiftrl.report.page import Page
from shiftrl.report.running import Run, add_run

POWERS = {"north": 60, "east": 72, "south": 84, "west": 96, "annex": 108, "yard": 120}
ROWS, STEPS, CHANGE = 3000, 900, 450
BEFORE, AFTER = 105, 70


def write_log(path, power, seed):
    """What a plant's historian would keep of a cautious PI controller with some dither."""
    oven = gymnasium.make("shiftrl/Oven-v0", power=power)
    log = shiftrl.collect(oven, ROWS, seed, PIController(dither=0.08, seed=seed))
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["batch", "temperature", "setpoint", "heater"])
        readings = np.hstack([log.observations, log.actions]).round(3).tolist()
        batches = np.cumsum(log.episode_starts)
        table.writerows([batch, *row] for batch, row in zip(batches, readings, strict=True))


def run_new_oven(controller):
    """Part of the new oven's heater fails in mid-run. Returns the readings and the states."""
    oven = gymnasium.make("shiftrl/Oven-v0", power=BEFORE).unwrapped
    observation, _ = oven.reset(seed=100)
    state, readings, states = None, [], []
    for step in range(STEPS):
        oven.power = BEFORE if step < CHANGE else AFTER
        action, state = controller.predict(observation, state)
        readings.append(observation)
        states.append(state)
        observation, *_ = oven.step(action)
    return np.array(readings), states


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    for seed, (name, power) in enumerate(POWERS.items()):
        write_log(folder / "logs" / f"{name}.csv", power, seed)

    logs = shiftrl.read_logs(
        folder / "logs", action="heater", inputs="setpoint", reward="-abs(temperature - setpoint)"
    )
    agent = shiftrl.AdaRL(seed=0).fit(logs)
    agent.save(folder / "agent")
    print(agent.explanation)

    policy = agent.adapt()
    (ours, states), (theirs, _) = run_new_oven(policy), run_new_oven(PIController())
    beliefs = [policy.belief(state) for state in states]
    errors = [np.abs(run[:, 0] - run[:, 1]).mean() for run in (ours, theirs)]
    before, after = (
        agent.in_units(beliefs[step], {"power": POWERS})["power"] for step in (CHANGE - 1, -1)
    )
    findings = [
        f"In a new oven, the policy is {errors[0]:.2f} degrees from the setpoint on average. "
        f"The PI controller that wrote the logs is {errors[1]:.2f} from it.",
        f"At step {CHANGE} its heater's power falls from {BEFORE} to {AFTER}, and nobody tells the "
        f"policy. Just before, its belief says: {before} At the end: {after}",
        f"The verdict at the end is {beliefs[-1].verdict}.",
    ]
    print(*findings, sep="\n")
    policy.export(folder / "policy.onnx")

    page = Page("From logs to a controller", f"Six ovens, {ROWS:,} rows each, and no simulator.")
    page.summary(findings)
    signals = {"setpoint": ours[:, 1], "PI controller": theirs[:, 0], "shiftrl": ours[:, 0]}
    add_run(page, agent.explanation, Run("temperature", signals, beliefs, CHANGE))
    Fitting(agent, logs, policy).add_to(page)
    page.write(folder / "report.html")
    print(f"Controller: {folder / 'policy.onnx'}\nReport: {folder / 'report.html'}")
