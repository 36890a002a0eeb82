from datetime import datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftrl import InputError, read_logs

SPELLINGS = [
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%y %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d-%b-%y %H:%M",
    "%B %d, %Y %I:%M%p",
]


def steps_between(times):
    """Which rows, by their number in the file, are linked by a transition."""
    frame = pd.DataFrame({"time": times, "x": range(len(times)), "action": 0})
    (data,) = read_logs(frame).values()
    linked = data[data.has_next]
    return list(zip(linked.observations[:, 0], linked.next_observations[:, 0], strict=True))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    start=st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)),
    spelling=st.sampled_from(SPELLINGS),
)
def test_every_spelling_gives_the_order_and_the_gap(start, spelling):
    # Forty days hold one past the 12th, which settles the order. Step 70 is missing.
    numbers = [number for number in reversed(range(140)) if number != 70]
    times = [(start + timedelta(hours=7 * number)).strftime(spelling) for number in numbers]
    assert steps_between(times) == [(row, row - 1) for row in range(138, 0, -1) if row != 69]


@pytest.mark.parametrize(
    "times",
    [
        ["1/2/24 9:59", "1/2/24 10:00", "1/2/24 10:01"],
        ["11:59 AM", "12:00 PM", "12:01 PM"],
        ["1/31/24", "2/1/24", "2/2/24"],
        ["9:59:59,5", "10:00:00,0", "10:00:00,5"],
    ],
)
def test_times_that_can_mean_only_one_sequence_are_read(times):
    assert steps_between(times) == [(0, 1), (1, 2)]


def test_dates_that_fit_two_orders_are_refused():
    with pytest.raises(InputError, match=r"row 0, column 'time'.*'01/02/2024' is the day"):
        steps_between(["01/02/2024", "02/02/2024", "01/03/2024"])


def test_the_fault_is_the_cell_that_no_order_reads():
    with pytest.raises(InputError, match="row 2, column 'time': 'soon'"):
        steps_between(["1/30/2024", "1/31/2024", "soon"])


def test_the_order_may_be_settled_far_down_a_file(tmp_path):
    times = pd.date_range("2024-03-01", periods=700, freq="30min")
    frame = pd.DataFrame({"time": times, "x": range(700), "action": 0})
    frame.to_csv(tmp_path / "log.csv", index=False, date_format="%m/%d/%Y %H:%M")
    assert read_logs(tmp_path / "log.csv")["log"].has_next.sum() == 699
