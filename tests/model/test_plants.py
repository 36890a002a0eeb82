"""`explain` on a made-up plant with a controller in the loop, hidden state, drift and noise."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import shiftrl
from shiftrl.data.intervals import at_one_interval
from shiftrl.report.logs import explanation_page

ROWS = 1200


def plant(seed, fault=None, start=0, load=0.0):
    """Feed fills a tank, whose level sets the outflow. A PI controller holds the temperature."""
    rng = np.random.default_rng(seed)
    feed, level, outflow, temperature, jacket, summed, room, demand = np.zeros(8)
    rows = []
    for step in range(-200, ROWS):
        active = fault if step >= start or start == 0 else None
        seen = temperature + rng.normal(0, 0.03)
        summed += seen
        cooling = 1.5 * seen + 0.1 * summed + rng.normal(0, 0.1)
        shaking = rng.normal(0, 0.3 if active == "shaking" else 0.1)
        rows.append([step, outflow, level, feed, seen, room, shaking, demand + load, cooling])
        jacket += 0.6 * (cooling - jacket)
        temperature += 0.2 * (4 * (active == "heat") - jacket - temperature) + rng.normal(0, 0.05)
        outflow = 0.5 * outflow + 0.5 * level + rng.normal(0, 0.1)
        level = 0.7 * level + 0.3 * (feed - demand - load) + rng.normal(0, 0.1)
        feed = 0.4 * feed - 2 * (active == "feed") + rng.normal(0, 0.2)
        demand = 0.9 * demand + rng.normal(0, 0.2)
        room += rng.normal(0, 0.02)
    names = [
        "time",
        "outflow",
        "level",
        "feed",
        "temperature",
        "room",
        "shaking",
        "demand",
        "valve",
    ]
    return shiftrl.read_log(
        pd.DataFrame(rows[200:], columns=names), action="valve", inputs="demand"
    )


def against_healthy(log):
    return shiftrl.explain({"now": log, "healthy": plant(0)}, baseline="healthy")


def test_a_moved_operating_point_is_traced_to_its_origin():
    found = against_healthy(plant(1, "feed", start=400))
    assert found.suspects[0] == "feed"
    assert found.changed == {"feed"}
    assert set(found.suspects) == {"outflow", "level", "feed", "temperature", "room", "shaking"}
    deviation = found.deviations["feed"]
    assert deviation.shift == pytest.approx(-2 * 800 / ROWS, rel=0.25)
    assert deviation.usual_size == pytest.approx(0.2, rel=0.15)
    assert abs(deviation.onset - 400) < 20
    assert ("demand", "level") in found.edges
    assert json.loads(json.dumps(found.to_dict()))["suspects"] == found.suspects

    page = explanation_page(found, shiftrl.read_logs({"now": plant(1), "healthy": plant(0)})).html()
    assert page.index("First suspect: feed") < page.index("<figure>")
    assert "policy" not in page.replace("Content-Security-Policy", "").lower()


@pytest.mark.parametrize(("fault", "origin"), [("heat", "temperature"), ("shaking", "shaking")])
def test_a_variance_and_a_fault_that_the_controller_hides_are_found(fault, origin):
    found = against_healthy(plant(2, fault))
    assert found.suspects[0] == origin
    assert origin in (found.changed if fault == "shaking" else found.changed | found.undecided)
    assert found.changed <= {origin}


@pytest.mark.parametrize("load", [0.0, 3.0])
def test_drift_and_another_load_are_no_change(load):
    assert against_healthy(plant(3, load=load)).changed == set()


def test_what_cannot_be_judged_is_not_called_unchanged():
    def tank(seed, valve):
        noise, level = np.random.default_rng(seed).normal(0, 0.1, 600), [2 * valve]
        for each in noise:
            level.append(0.5 * level[-1] + valve + each)
        return shiftrl.Trajectories(level[:-1], np.full(600, valve), None, level[1:])

    found = shiftrl.explain({"low": tank(0, 0.5), "high": tank(1, 2.5)})
    assert (found.changed, found.undecided) == (set(), {"s0"})
    assert "cannot tell whether s0 changed" in str(found)
    assert "do not differ" not in str(found)


@pytest.mark.parametrize(("fault", "start"), [("feed", 450), ("shaking", 800), (None, 0)])
def test_a_single_log_gives_its_change_points(fault, start):
    found = shiftrl.explain(plant(4, fault, start))
    assert found.change_points == pytest.approx([start] * bool(fault), abs=10)
    assert [effects[0] for effects in found.changed_at.values()] == [fault] * bool(fault)


def test_places_that_a_nonlinear_machine_seldom_visits_are_no_change_points():
    def swings(gravity, seed):
        return shiftrl.collect(gymnasium.make("Pendulum-v1", g=gravity), 2000, seed)

    log = shiftrl.Trajectories.concatenate([swings(10.0, 0), swings(14.0, 1)])
    assert shiftrl.explain(log).change_points == pytest.approx([2000], abs=30)


def test_a_faster_log_is_read_as_the_slower_logger_would_have():
    def ramp(every):
        seconds = np.arange(0, 60, every)
        return shiftrl.read_log(pd.DataFrame({"time": seconds, "x": seconds**2, "action": seconds}))

    even, notes = at_one_interval({"a": ramp(2), "b": ramp(3), "c": replace(ramp(1), times=None)})
    for log in (even["a"], even["b"]):
        linked = log[log.has_next]
        assert linked.actions.tolist() == list(range(0, 54, 6))
        np.testing.assert_array_equal(linked.next_observations[:, 0], (linked.actions + 6) ** 2)
    assert (len(even["c"]), len(notes)) == (60, 2)


def test_an_unknown_baseline_is_named():
    with pytest.raises(shiftrl.InputError, match="no domain 'new'; the domains are 'a', 'b'"):
        shiftrl.explain({"a": plant(0), "b": plant(1)}, baseline="new")
