import base64
import csv
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from shiftrl import InputError, _storage, experiments
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.results import Curve, Record, Score
from shiftrl.experiments.table import RECORD
from shiftrl.model.explanation import Change, Difference, Explanation
from shiftrl.report import write_report
from shiftrl.report.explanation import add_explanation
from shiftrl.report.page import Page
from shiftrl.report.tables import Table, number

AWKWARD = ["<script>alert(1)</script>", "=1+1", r"$\frac$ 5% & a|b", "機械"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.addresses = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        """The text in each picture."""
        sources = [base64.b64decode(one.split(",")[1]) for one in self.addresses if "," in one]
        return ["".join(ElementTree.fromstring(svg).itertext()) for svg in sources]


def explanation(domains, states):
    pair = Difference(*domains[:2], size=0.5, shift=0.5, noise_ratio=1.0)
    return Explanation(
        domains=tuple(domains),
        states=tuple(states),
        actions=("action",),
        effects=(*states, "reward"),
        parents={state: (state, "action") for state in states} | {"reward": (states[0],)},
        changes={states[0]: Change(True, False, 1e-9, (pair,), {})},
        needed_states=(states[0],),
        factor_names=("θ1",),
        minimal_factors=(True,),
        change_factors={name: np.array([index - 0.5]) for index, name in enumerate(domains)},
        false_alarm_rate=0.01,
        cautions=(),
    )


def store_run(path, means, seeds, domains=("a", "b"), budgets=(50,), stored_seeds=None):
    """A finished run in which each method scores its entry of `means`, plus the seed."""
    tables = {name: {} for name in domains}
    spec = {"environment": "any", "sources": tables, "targets": tables, "budgets": list(budgets)}
    spec = experiments.load(spec, methods=list(means), seeds=seeds)
    with RunFolder.claim(path, spec) as folder:
        for method, mean in means.items():
            for seed in range(seeds if stored_seeds is None else stored_seeds):
                said = {"verdict": "uncertain", "reason": "Too few.", "change_factors": [0.1]}
                scores = [
                    Score(
                        target=target,
                        budget=budget,
                        returns=[mean + seed - 1, mean + seed + 1],
                        target_samples=budget or 999,
                        adapt_seconds=0.0,
                        **(said if method == "adarl" else {}),
                    )
                    for target in domains
                    for budget in ([None] if method == "oracle" else budgets)
                ]
                curve = Curve(steps=[10, 20], returns=[[0.0], [mean]])
                costs = {"source_samples": 20, "fit_seconds": 1.0, "curve": curve}
                record = Record(method=method, seed=seed, images=False, scores=scores, **costs)
                cell = folder.cell(folder.spec.cell_name(method, seed))
                _storage.save(explanation(domains, ["speed", "colour"]), cell / "explanation")
                (cell / RECORD).write_text(record.model_dump_json(), encoding="utf-8")


def table(path, name="mean"):
    return list(csv.reader((path / "tables" / f"{name}.csv").read_text("utf-8").splitlines()))


def test_the_page_opens_with_findings_and_marks_follow_the_test(tmp_path):
    means = {"adarl": 180, "oracle": 200, "pooled": 100, "cavia": 190, "pearl": 180}
    store_run(tmp_path, means, seeds=6)
    sentences = write_report(tmp_path)
    assert sentences[0].startswith("The mechanism of speed changed")
    assert (
        "In a, adarl scores 182.5 from 50 target transitions, against 102.5 for pooled and 202.5 "
        "for oracle: it closes 80% of the gap. It is behind cavia (192.5). "
        "It is not clearly apart from pearl (182.5)."
    ) in sentences
    page = Parsed((tmp_path / "report.html").read_text("utf-8"))
    assert all(sentence in page.text for sentence in sentences)
    assert "uncertain (6 of 6)" in page.text
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert table(tmp_path)[1][2:5] == ["182.5 ± 1.9", "202.5 ± 1.9 ○", "102.5 ± 1.9 ●"]
    assert table(tmp_path, "gap-closed")[-1] == ["Mean", "80%", "90%", "80%"]


def test_an_unfinished_run_says_so_and_too_few_seeds_get_no_marks(tmp_path):
    store_run(tmp_path, {"adarl": 180, "pooled": 100}, seeds=6, stored_seeds=5)
    assert write_report(tmp_path)[0].startswith("Results are missing for adarl and pooled")
    assert table(tmp_path)[1][2:] == ["182.0 ± 1.6", "102.0 ± 1.6"]


def test_a_run_with_no_cells_has_no_report(tmp_path):
    store_run(tmp_path, {"adarl": 0}, seeds=1, stored_seeds=0)
    with pytest.raises(InputError, match="no finished cells"):
        write_report(tmp_path)


def test_names_stay_text_everywhere(tmp_path):
    store_run(tmp_path, {"adarl": 1, "=cmd": 2}, seeds=1, domains=AWKWARD, budgets=(5, 50))
    write_report(tmp_path)
    page = Parsed((tmp_path / "report.html").read_text("utf-8"))
    assert "script" not in page.tags
    _, factors, _, returns, budgets = page.pictures()
    assert all(name in text for name in AWKWARD for text in (page.text, factors, returns, budgets))
    for file in tmp_path.rglob("*.csv"):
        cells = [cell for row in csv.reader(file.read_text("utf-8").splitlines()) for cell in row]
        assert "'=1+1" in cells
        assert not any(cell.startswith("=") for cell in cells)


def test_markdown_and_latex_escape_their_own_syntax():
    awkward = Table(["Target", "a_b"], [[r"<b>|$\x%&", "−1 ± 2 ●"]])
    assert awkward.markdown().splitlines() == [
        r"| Target | a\_b |",
        "| --- | --: |",
        r"| \<b\>\|\$\\x%\& | −1 ± 2 ● |",
    ]
    lines = awkward.latex().splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[4] == (
        r"\textless{}b\textgreater{}\textbar{}\$\textbackslash{}x\%\& & $-$1 $\pm$ 2 $\bullet$ \\"
    )


def test_a_large_graph_is_drawn_as_a_matrix():
    page, states = Page("large"), [f"state {index}" for index in range(20)]
    add_explanation(page, explanation(["a", "b"], states))
    parsed = Parsed(page.html())
    assert "A square marks a cause" in parsed.text
    assert len(re.findall(r"state \d+", parsed.pictures()[0])) == 2 * len(states)


@pytest.mark.parametrize(
    ("value", "scale", "text"),
    [(-2999.6, 3000, "−3,000"), (0.01234, None, "0.01234"), (-0.01, 100, "0.0"), (0, None, "0")],
)
def test_numbers_suit_the_size_of_the_returns(value, scale, text):
    assert number(value, scale) == text
