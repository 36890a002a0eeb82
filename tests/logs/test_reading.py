import dataclasses

import duckdb
import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shiftrl
from shiftrl import InputError
from shiftrl.data.logs import read_log, read_logs, write_logs

CLEAN = """\
domain,episode,step,Level,flow,action,reward,terminated
007,0,0,1.5,10,0,0.25,0
007,0,1,2.5,11,1,0.5,0
007,0,2,3.5,12,0,0.75,1
007,1,0,-4.5,13,1,1.25,0
007,1,1,5.5,14,,,
NA,0,0,6.5,15,1,1.5,0
NA,0,1,7.5,16,0,1.75,0
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_logs(tmp_path / name, **options)

    return read


def pairs(data):
    """The first state before and after each step, with None where there is no after."""
    rows = zip(data.observations[:, 0], data.next_observations[:, 0], data.has_next, strict=True)
    return [(before, after if known else None) for before, after, known in rows]


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_equal(dataclasses.asdict(found[name]), dataclasses.asdict(expected[name]))


def test_a_table_becomes_the_transitions_worked_out_by_hand(read):
    logs = read(CLEAN)
    first = logs["007"]
    assert list(logs) == ["007", "NA"]
    assert first.names == ("Level", "flow")
    assert pairs(first) == [(1.5, 2.5), (2.5, 3.5), (3.5, None), (-4.5, 5.5)]
    assert first.actions.tolist() == [0, 1, 0, 1]
    assert first.rewards.tolist() == [0.25, 0.5, 0.75, 1.25]
    assert first.terminations.tolist() == [False, False, True, False]
    assert first.truncations.tolist() == [False, False, False, True]
    assert pairs(logs["NA"]) == [(6.5, 7.5), (7.5, None)]
    assert (logs.dropped, logs.notes) == (0, [])


def test_letter_case_tells_domains_apart_only_if_their_steps_collide(read):
    assert set(read(CLEAN.replace("007", "na"))) == {"na", "NA"}
    with pytest.raises(InputError, match=r"row \d: the domains .* differ only in letter case"):
        read(CLEAN.replace("007,0", "rig,0").replace("007,1", "Rig,1"))


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": "\n".join(
        '"' + line.replace(";", '","') + '"' for line in SEMICOLONS.splitlines()
    ),
    "windows": "\ufeff" + SEMICOLONS.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title rows": "sep=;\nAction log, plant 3;;\n\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n   \n"),
    "rows out of order": "\n".join([HEADER, *ROWS[::-1]]),
    "padding": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "short rows": CLEAN.replace(",,,", ""),
    "capitals": CLEAN.replace("domain,episode,step", "DOMAIN,Episode,STEP"),
    "words for flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "only endings marked": CLEAN.replace(",0\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "remarks": "\n".join([f"{HEADER},remark", *(f"{row},fine" for row in ROWS)]),
    "pandas index": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_result(read, form):
    logs = read(SAVED_AS[form])
    assert_same(logs, read(CLEAN))
    assert logs.dropped == 0


FAULTS = [
    (CLEAN.replace("2.5", "2.S"), r"log.csv, row 3, column 'Level': '2.S' is not a number"),
    ("Title\n\n" + CLEAN.replace("\n007,1,0,-4.5", "\n\n007,1,0,4..5"), "row 8, column 'Level'"),
    (CLEAN.replace(".5,1", ".5 m,1"), "row 2, column 'Level': '1.5 m'"),
    (CLEAN.replace("0.75", "inf"), "row 4, column 'reward': 'infinity'"),
    (CLEAN.replace(",11,", ",1_1,"), "row 3, column 'flow'"),
    (CLEAN.replace("0.75,1", "0.75,2"), "row 4, column 'terminated': 2 is not"),
    (CLEAN.replace("007,0,2", "007,0,1"), "row 4, column 'step': duplicate step: row 3"),
    ("x,action\n1,left\n2,right", "row 2, column 'action': 'left' is not a number"),
    (CLEAN.replace("flow", "level"), "columns 4 and 5 are both called 'level'"),
    (CLEAN.replace("flow", "next_flow"), "the column 'next_Level' is missing"),
    (CLEAN.replace("2.5", "2,5"), "row 3: there are 9 cells"),
    (CLEAN.replace("2.5", '"2.5'), "stray quotation mark"),
    (CLEAN.replace(",11,", ',"1,100",'), "row 3, column 'flow': '1,100' could have"),
    (SEMICOLONS.replace(";11;", ";1.100;"), "row 3, column 'flow': '1.100' could have"),
    (CLEAN + "lone,0,0,1,1,1,1,0", "the domain 'lone' holds no transitions"),
    (CLEAN.replace("Level", "°C").encode("cp1252"), "not utf-8 text"),
    (CLEAN.encode("utf-16-le"), "not utf-8 text"),
    ("x;action\n1,234.5;0\n2,345;0", "row 3, column 'x': '2,345' could have"),
    ("episode,x,action\n0,1,1\n0,2,1\nTotal,3,2", "row 4, column 'episode': remove"),
    ("action,reward\n0,1\n1,2", "no column of numbers is left"),
    (HEADER, "is empty"),
    ("", "is empty"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults_name_their_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("cell", ["1,234,567.5", "1.234.567,5", "1\xa0234\xa0567,5", "1'234'567.5"])
def test_thousands_separators_are_read_where_they_are_certain(read, cell):
    assert pairs(read(f"x;action\n{cell};0\n2;0")["log"])[0] == (1234567.5, 2)


def test_another_encoding_is_read_when_named(read):
    logs = read(CLEAN.replace("Level", "°C").encode("cp1252"), encoding="cp1252")
    assert logs["NA"].names == ("°C", "flow")


def test_options_name_other_columns(read):
    text = "rig,run,t,a,b,serial,u,v,cost,done\nA,1,0,1,2,9,.1,.2,3,0\nA,1,1,4,5,9,.3,.4,6,1\n"
    names = {"domain": "rig", "episode": "RUN", "time": "t", "reward": "cost", "terminated": "done"}
    data = read(text, action=["v", "u"], ignore="serial", **names)["A"]
    assert (data.names, data.action_names) == (("a", "b"), ("v", "u"))
    assert data.actions.tolist() == [[0.2, 0.1], [0.4, 0.3]]
    assert (data.rewards.tolist(), data.terminations.tolist()) == ([3, 6], [False, True])

    renamed = read(text, action="u", states={"speed": "b", "angle": "a"}, **names)["A"]
    assert (renamed.names, renamed.observations[0].tolist()) == (("speed", "angle"), [2, 1])
    with pytest.raises(InputError, match="no column 'gain' for the reward"):
        read(text, action="u", reward="gain")


def test_next_columns_are_used_in_place_of_the_next_row(read):
    text = "x,action,Next X\n1,0,2\n2,1,3\n7,0,8\n8,0,\n9,0,10\n10,1,\n"
    logs = read(text)
    assert pairs(logs["log"]) == [(1, 2), (2, 3), (7, 8), (9, 10), (10, None)]
    assert logs["log"].episode_starts.tolist() == [True, False, True, True, False]
    assert logs["log"].rewards is None
    assert logs.dropped == 1


@pytest.mark.parametrize(
    "text",
    [
        "x,action,truncated\n1,0,0\n2,0,1\n3,0,0\n4,0,0",
        "episode,x,action\n0,1,0\n1,3,0\n0,2,0\n1,4,0",
        "step,x,action\n0,1,0\n1,2,0\n0,3,0\n1,4,0",
        "step,x,action\n10,1,0\n20,2,0\n40,3,0\n50,4,0",
        "time,x,action\n0.1,1,0\n0.21,2,0\n0.4,3,0\n0.5,4,0",
        "time,x,action\n2024-01-31 23:59:59,1,0\n2024-02-01T01:00:00+01:00,2,0\n"
        "2024-02-01 08:00:00,3,0\n2024-02-01 08:00:01Z,4,0",
        "x,action\n1,0\n2,0\nNaN,0\n3,0\n4,0",
        "episode,x,action\n0,1,0\n0,2,0\n,9,0\n0,3,0\n0,4,0",
    ],
)
def test_no_transition_crosses_an_ending_or_a_gap(read, text):
    assert pairs(read(text)["log"]) == [(1, 2), (2, None), (3, 4), (4, None)]


@pytest.mark.parametrize("endings", [("1", ""), ("1", "1"), ("0", "1")])
def test_a_closing_row_gives_the_last_step_its_next_state(read, endings):
    logs = read("x,action,reward,terminated\n1,0,5,{}\n2,,,{}\n3,1,6,0\n4,,,\n".format(*endings))
    assert pairs(logs["log"]) == [(1, 2), (3, 4)]
    assert logs["log"].terminations.tolist() == [True, False]
    assert logs.dropped == 0


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=False))
def test_exactly_the_surviving_neighbours_are_linked(random):
    # The state encodes its own episode and step, so a wrong link shows in its value.
    rows, damaged = {}, 0
    for episode in range(3):
        for step in range(8):
            fate = "kept" if step < 2 else random.choice(["kept", "kept", "lost", "x", "reward"])
            row = {"episode": episode, "step": step, "x": 100 * episode + step, "action": 0}
            if fate != "lost":
                rows[row["x"]] = {"reward": 1} | row | ({} if fate == "kept" else {fate: np.nan})
                damaged += fate != "kept"
    logs = read_logs(pd.DataFrame(random.sample(list(rows.values()), len(rows))))
    seen = {x for x, row in rows.items() if row["x"] == x}
    whole = [x for x in sorted(seen) if rows[x]["reward"] == 1]
    assert pairs(logs["DataFrame"]) == [(x, x + 1 if x + 1 in seen else None) for x in whole]
    assert logs.dropped == damaged


def test_gaps_are_counted_in_the_notes(read, tmp_path):
    logs = read(CLEAN.replace("0.5,0", ",0"))
    assert logs.notes == [f"{tmp_path / 'log.csv'}: dropped 1 row with gaps; the first is row 3."]
    (tmp_path / "one.csv").write_text("x,action\n1,0\n2,0\n,0\n")
    with pytest.warns(UserWarning, match="dropped 1 row"):
        read_log(tmp_path / "one.csv")


def test_dataframes_and_parquet_give_the_result_of_the_csv(read, tmp_path):
    expected = read(CLEAN)
    frame = pd.read_csv(
        tmp_path / "log.csv", dtype={"domain": str}, keep_default_na=False, na_values=""
    )
    assert_same(read_logs(frame), expected)
    assert_same(read_logs(frame.convert_dtypes()), expected)
    assert_same(read_logs(frame.set_index(["episode", "step"])), expected)
    timed = frame.assign(step=pd.to_datetime(frame.step, unit="s")).rename(columns={"step": "time"})
    untimed = {name: dataclasses.replace(log, times=None) for name, log in read_logs(timed).items()}
    assert_same(untimed, expected)

    table = duckdb.read_csv(str(tmp_path / "log.csv"), dtype={"domain": "VARCHAR"})
    table.write_parquet(str(tmp_path / "log[1].parquet"))
    assert_same(read_logs(tmp_path / "log[1].parquet"), expected)
    with pytest.raises(InputError, match=r"cannot read .* as Parquet"):
        read(CLEAN, "wrong.parquet")


def test_cells_that_hold_vectors_become_several_columns(tmp_path):
    query = "SELECT [n, 2 * n] AS state, [n / 4, 0] AS action FROM range(3) AS steps(n)"
    duckdb.sql(query).write_parquet(str(tmp_path / "robot.parquet"))
    data = read_log(tmp_path / "robot.parquet")
    assert (data.names, data.action_names) == (("state_0", "state_1"), ("action_0", "action_1"))
    assert data.next_observations[1].tolist() == [2, 4]
    assert data.actions[1].tolist() == [0.25, 0]


def test_one_file_per_domain_is_matched_by_column_name(tmp_path):
    (tmp_path / "rig10.tsv").write_text("action_r\tV\taction_l\tX\n6\t2\t5\t1\n8\t4\t7\t3\n")
    (tmp_path / "rig2.csv").write_text("x,v,action_l,action_r\n1,2,5,6\n3,4,7,8\n")
    logs = read_logs(tmp_path)
    assert list(logs) == ["rig2", "rig10"]
    assert_same({"same": logs["rig10"]}, {"same": logs["rig2"]})
    assert list(read_logs({"new": tmp_path / "rig2.csv", "old": logs["rig10"]})) == ["new", "old"]

    (tmp_path / "rig30.csv").write_text("x,action_l,action_r\n1,5,6\n3,7,8\n")
    with pytest.raises(InputError, match=r"rig30.csv: the column 'v' is missing"):
        read_logs(tmp_path)
    with pytest.raises(InputError, match="given twice"):
        read_logs([tmp_path / "rig2.csv"] * 2)


def test_files_of_one_name_stay_apart_and_files_of_one_domain_are_joined(tmp_path):
    paths = [tmp_path / folder / "log.csv" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("rig,x,action\nA,1,0\nA,2,0\n")
    assert list(read_logs(paths)) == [path.as_posix() for path in paths]
    assert pairs(read_logs(paths, domain="rig")["A"]) == [(1, 2), (2, None)] * 2


def test_a_written_log_reads_back_and_holds_no_formula(tmp_path):
    data = shiftrl.collect(gymnasium.make("CartPole-v1"), steps=80)
    write_logs({"<script>": data, "=1+1": data}, tmp_path / "log.csv")
    assert "\n=" not in (tmp_path / "log.csv").read_text()
    back = read_logs(tmp_path / "log.csv")
    assert list(back) == ["<script>", "=1+1"]
    for field in ("observations", "actions", "rewards", "next_observations", "episode_starts"):
        np.testing.assert_array_equal(getattr(back["=1+1"], field), getattr(data, field))
    with pytest.raises(InputError, match="exists already"):
        write_logs({"other": data}, tmp_path / "log.csv")
