"""Logs as plants keep them. Each must give the transitions of the tidy file, or a clear error."""

import gzip

import duckdb
import numpy as np
import pandas as pd
import pytest

from shiftrl import InputError, read_log, read_logs

TIDY = pd.DataFrame(
    {
        "episode": [0] * 5 + [1] * 4,
        "flow": [3.1, 2.7, 4.4, 3.9, 1.2, 8.5, 7.7, 9.3, 6.6],
        "action": [1, 0, 0, 1, 1, 0, 1, 1, 0],
        "reward": [0.5, 0.25, 1, 2, 0.5, 3, 1.5, 1, 0.75],
    }
)
STEP, LAST = [0, 1, 2, 3, 4, 0, 1, 2, 3], [0, 0, 0, 0, 1, 0, 0, 0, 1]
LOOSE = TIDY.drop(columns="episode")


@pytest.fixture
def read(tmp_path):
    def read(table, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "log.csv").write_text(text)
        return read_logs(tmp_path / "log.csv", **options)

    return read


def assert_tidy(logs, names=("flow",)):
    (log,) = logs.values()
    assert log.names == names
    assert log.observations[:, 0].tolist() == TIDY.flow.tolist()
    assert log.actions.tolist() == TIDY.action.tolist()
    assert log.rewards.tolist() == TIDY.reward.tolist()
    assert np.flatnonzero(log.episode_starts).tolist() == [0, 5]
    assert logs.dropped == 0


def links(logs):
    (log,) = logs.values()
    linked = log[log.has_next]
    return list(zip(linked.observations[:, 0], linked.next_observations[:, 0], strict=True))


CSV = TIDY.to_csv(index=False)
FORMS = {
    **{name: TIDY.rename(columns={"episode": name}) for name in ("Run No.", "episodeId", "trial")},
    **{name: LOOSE.assign(**{name: STEP}) for name in ("t", "Time [min]", "timestep", "sample")},
    **{name: LOOSE.assign(**{name: LAST}) for name in ("done", "is_terminal", "Timeout")},
    "plural": TIDY.rename(columns={"reward": "Rewards", "action": "actions"}),
    "probability": TIDY.assign(action_log_prob=-0.7),
    "second clock": TIDY.assign(step=STEP, index=range(9)),
    "one remark": TIDY.assign(remark=[None] * 7 + [12, None]),
    "on and off": TIDY.assign(action=np.where(TIDY.action, "ON", "off")),
    "starts midway": LOOSE.assign(step=[4, 5, 6, 7, 8, 0, 1, 2, 3], terminated=LAST),
    "units": CSV.replace("reward\n", "reward\n,l/s,1/min,\n"),
    "spaces": "Rig log for May\n" + CSV.replace(",", "   "),
    "comment": "# " + CSV.replace(",", " "),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_spellings_give_the_tidy_result(read, form):
    assert_tidy(read(FORMS[form]))


@pytest.mark.parametrize("name", ["log.csv.gz", "log.xlsx", "log.jsonl", "log.jsonl.gz"])
def test_other_formats_give_the_tidy_result(tmp_path, name):
    path = tmp_path / name
    if "xlsx" in name:
        TIDY.to_excel(path, index=False, startrow=2)
    elif "csv" in name:
        path.write_bytes(gzip.compress(CSV.encode()))
    else:
        TIDY.to_json(path, orient="records", lines=True)
    assert_tidy(logs := read_logs(path))
    assert list(logs) == ["log"]
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="cannot read"):
        read_logs(path)


def test_a_file_with_no_header_is_numbered_or_named(read):
    bare = TIDY.to_csv(index=False, header=False, sep=" ", float_format="%.3e")
    assert_tidy(read(bare, header=list(TIDY)))
    roles = {"episode": "column_1", "action": "column_3", "reward": "column_4"}
    assert_tidy(read(bare, **roles), names=("column_2",))
    with pytest.raises(InputError, match="has 4 columns, but `header` names 2"):
        read(bare, header=["a", "b"])

    signals = np.random.default_rng(0).normal(size=(3, 300)).round(3)
    turned = read("\n".join(" ".join(map(str, row)) for row in signals))
    np.testing.assert_array_equal(turned["log"].observations, signals.T)


def test_a_log_needs_no_action_and_may_have_inputs(read):
    log = read("timestamp,flow,load\n60,1,5\n120,2,\n180,3,\n240,4,6", inputs="load")["log"]
    assert (log.actions.shape, log.rewards, log.input_names) == ((4, 0), None, ("load",))
    assert log.observations.T.tolist() == [[1, 2, 3, 4], [5, 5, 5, 6]]
    assert log.times.tolist() == [60, 120, 180, 240]


def test_next_may_be_a_suffix(read):
    assert links(read("x,action,x_next\n1,0,5\n7,1,2")) == [(1, 5), (7, 2)]


@pytest.mark.parametrize(
    "times",
    [
        ["22:00", "23:00", "00:00", "01:00", "02:00", "03:00"],
        [f"0 days 00:00:0{n}" for n in range(6)],
        [f"2024-05-0{n} 10:00:00 UTC" for n in range(1, 7)],
        [f"Mon May 6 10:0{n}:00 2024" for n in range(6)],
        [f"2024/05/06 10:0{n}:00 +01:00" for n in range(6)],
    ],
)
def test_times_run_on_in_either_direction(read, times):
    table = pd.DataFrame({"Timestamp": times, "x": range(6)})
    assert links(read(table)) == links(read(table[::-1])) == [(n, n + 1) for n in range(5)]


@pytest.mark.parametrize("name", ["Zeitpunkt", ""])
def test_dates_order_the_rows_under_any_name(read, name):
    text = f"{name},x\n" + "".join(f"2024-05-06 10:0{n},{n}\n" for n in (2, 1, 0))
    assert links(read(text)) == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("name", "start", "stride"),
    [("time_ms", 0, 120_000), ("Time (min)", 0, 2), ("timestamp", 1_700_000_000_000, 120_000)],
)
def test_times_are_kept_in_seconds(read, name, start, stride):
    log = read(pd.DataFrame({name: start + stride * np.arange(3), "x": 1.5}))["log"]
    np.testing.assert_allclose(np.diff(log.times), 120)


def test_a_date_and_a_time_of_day_are_joined(read):
    text = "Date,Time,x\n2024-05-06,10:00,0\n2024-05-06,10:01,1\n"
    assert links(read(text + "2024-05-08,10:02,2\n2024-05-08,10:03,3")) == [(0, 1), (2, 3)]


def test_no_transition_is_invented_when_the_clocks_go_back(read):
    minutes = [*range(3, 60, 8), *range(7, 60, 8)]
    logs = read(pd.DataFrame({"time": [f"02:{n:02}" for n in minutes], "x": range(15)}))
    assert links(logs) == [(n, n + 1) for n in range(14) if n != 7]
    assert "goes back" in logs.notes[0]


def test_an_episode_number_that_comes_back_is_another_episode(read):
    logs = read(pd.DataFrame({"episode": [0, 0, 1, 1, 0, 0], "x": range(6)}))
    assert links(logs) == [(0, 1), (2, 3), (4, 5)]


def test_done_is_a_time_limit_where_episodes_share_the_greatest_length(read):
    log = read("x,done\n0,0\n,\n1,0\n2,1\n3,0\n4,1\n5,0\n6,0\n7,1")["log"]
    assert np.flatnonzero(log.terminations).tolist() == [4]
    assert np.flatnonzero(log.truncations).tolist() == [2, 7]


def test_blanks_that_mean_as_before_are_held_and_counted(read):
    slow = [1.5, None, None, 2.5, None, None, 3.5, None, None]
    valve = [10, None, 20, None, None, 30, 40, None, 50]
    logs = read(pd.DataFrame({"time": range(9), "x": TIDY.flow, "lab": slow, "action": valve}))
    assert logs["log"].observations[:, 1].tolist() == [1.5] * 3 + [2.5] * 3 + [3.5] * 3
    assert logs["log"].actions.tolist() == [10, 10, 20, 20, 20, 30, 40, 40, 50]
    assert [note.partition(": ")[2] for note in logs.notes] == [
        "held 'lab' at its last value in 6 rows.",
        "held 'action' at its last value in 4 rows.",
    ]


def test_a_status_is_a_gap_and_is_counted(read):
    logs = read("time,x\n0,1\n1,2\n2,I/O Timeout\n3,4\n4,5")
    assert (links(logs), logs.dropped) == ([(1, 2), (4, 5)], 1)
    assert "'I/O Timeout' in row 4" in logs.notes[0]


def test_one_tag_a_row_becomes_one_column_a_tag(read):
    long = LOOSE.assign(time=np.arange(9.0)).melt("time", var_name="Tag", value_name="Value")
    long["time"] += 0.02 * (long.Tag == "reward")
    log = read(long.sample(frac=1, random_state=0))["log"]
    assert log.observations[:, 0].tolist() == TIDY.flow.tolist()
    assert (log.actions.tolist(), log.rewards.tolist()) == (list(TIDY.action), list(TIDY.reward))
    with pytest.raises(InputError, match="'flow' has another value at the same time"):
        read(pd.concat([long, long[:1].assign(Value=0)]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LOOSE.assign(machine_id=TIDY.episode), "'machine_id' seems to tell.*`domain`"),
        (TIDY.assign(Anomaly=LAST), "'Anomaly' seems to label the rows.*`ignore`"),
        (pd.DataFrame({"zeile": range(200), "x": np.sin(range(200))}), "'zeile'.*`step`"),
        (TIDY.assign(next_flow=1, n=TIDY.reward), "'next_n' is missing.*`ignore`"),
        (TIDY.assign(reward=np.where(LAST, 1, np.nan)), "'reward' is blank on 7 of 9 rows"),
    ],
)
def test_a_column_in_doubt_is_named_with_the_option_that_settles_it(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def test_a_temperature_called_t_stays_a_state(read):
    assert read(TIDY.assign(T=range(20, 29)))["log"].names == ("flow", "T")
    assert read(TIDY.assign(t=TIDY.reward))["log"].names == ("flow", "t")


def test_a_rounded_clock_is_told_from_lost_rows(read):
    rounded = np.floor(1.06 * np.arange(400))
    assert len(links(read(pd.DataFrame({"time": rounded, "x": 1.5})))) == 399
    kept = np.flatnonzero(np.random.default_rng(0).random(1000) > 0.06)
    assert len(links(read(pd.DataFrame({"time": kept, "x": 1.5})))) == np.sum(np.diff(kept) == 1)


def test_folders_hold_one_domain_each(tmp_path):
    for name in ("old/may.csv", "old/june.csv", "new/july.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(CSV)
    for source in (tmp_path, [tmp_path / "new", tmp_path / "old"]):
        assert {name: len(log) for name, log in read_logs(source).items()} == {"new": 9, "old": 18}
    assert read_log(tmp_path / "old").episode_starts.sum() == 4


def test_parquet_with_structs_lists_of_text_and_large_ids(tmp_path):
    duckdb.sql(
        "SELECT CASE WHEN n < 4 THEN 9007199254740992 + n // 2 END AS episode, range(n) AS ragged, "
        "['a'] AS words, {'flow': n / 2, 'head': -n} AS pump FROM range(5) AS steps(n)"
    ).write_parquet(str(tmp_path / "log.parquet"))
    logs = read_logs(tmp_path / "log.parquet")
    assert logs["log"].names == ("pump.flow", "pump.head")
    assert links(logs) == [(0, 0.5), (1, 1.5)]
