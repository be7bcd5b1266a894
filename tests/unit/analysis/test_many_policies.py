"""What a comparison adds for a study: seeds side by side, the paper's order, and the offline figures."""

import json

import pytest

import robolit
from robolit import RobolitError
from robolit.analysis import tables
from tests.unit.analysis.test_compare import write

WINS = {"baseline": 30, "staged": 50, "no-pose": 40, "lit": 60, "baseline+augment": 70, "lit+augment": 90, "blind": 0}


def inspection(identity, wins):
    figures = {
        "id": identity,
        "parameters": 1234,
        "held_out": {"action_loss": 0.5},
        "chunk_error": {"clean": wins % 7, "blur": 100 - wins},
        "chunk_change": {"blur": wins, "instruction": -1000 * wins},
    }
    return json.dumps({"runs": {"any": figures | {"attention_shift": {}, "goal_error": {}, "health": {}}}})


@pytest.fixture
def folders(tmp_path):
    for name, wins in WINS.items():
        for seed in range(2):
            policy = {"name": name, "recipe": name, "family": name, "id": f"{name}{seed}"}
            folder = write(tmp_path / name / f"seed{seed}", {"clean": 95, "light": wins + seed}, policy=policy)
            (folder / "inspection.json").write_text(inspection(policy["id"], wins + seed if wins else 99))
    return [tmp_path / name for name in WINS]


def test_recipes_stand_beside_the_papers_figures_with_each_seed(folders):
    document = robolit.compare(folders).document
    assert document["paper"]["rank_correlation"]["estimate"] == pytest.approx(0.8)  # One swap of neighbours.
    (summary,) = tables.summary_tables(document)
    rows = {row[0]: dict(zip(summary.header, row, strict=True)) for row in summary.rows}
    assert (rows["lit"]["each seed"], rows["lit"]["reported"], rows["lit"]["parameters"]) == (
        "60, 61",
        "71.92",
        "1,234",
    )
    assert rows["lit"]["minus baseline"].startswith("+30.0") and rows["lit+augment"]["reported"] == ""
    assert robolit.compare(folders[:3]).document["paper"] is None


def test_augmented_policies_are_also_measured_against_the_augmented_first(folders):
    document = robolit.compare(folders).document
    assert document["augmented"]["overall"]["differences"]["lit+augment"]["estimate"] == pytest.approx(0.2)
    assert any(line.startswith("lit+augment does better than baseline+augment") for line in document["verdict"])
    assert "augmented" not in robolit.compare(folders[1:]).document


def test_the_undecided_among_many_share_one_sentence(folders, tmp_path):
    twin = write(tmp_path / "twin", {"clean": 95, "light": 30}, policy={"name": "twin"})
    sentences = robolit.compare(folders, twin).document["verdict"]
    assert [line for line in sentences if "twin" in line] == [
        "The intervals do not separate these from baseline under shift: twin."
    ]


def test_offline_figures_are_ranked_against_shifted_success_without_the_blind(folders):
    found = robolit.compare(folders).document["forecasts"]
    assert found["chunk error under edits"]["estimate"] == pytest.approx(-1)
    assert found["chunk change under edits"]["estimate"] == pytest.approx(1)  # Another instruction is no edit.
    assert {entry["policies"] for entry in found.values()} == {12}
    assert found["chunk error, unedited"]["p_adjusted"] > 0.05 > found["chunk error under edits"]["p_adjusted"]
    assert "held-out action loss" not in found and not robolit.compare(folders[:2]).document["forecasts"]


@pytest.mark.parametrize("suffix", ["html", "md", "tex"])
def test_each_report_has_a_row_for_each_policy_and_the_forecasts(suffix, folders, tmp_path):
    comparison = robolit.compare(folders, out=tmp_path / f"report.{suffix}")
    text = (tmp_path / f"report.{suffix}").read_text()
    assert "71.92" in text and "chunk error under edits" in text
    assert [row[0] for row in tables.difference_table(comparison.document).rows] == list(WINS)[1:]


def test_another_policys_inspection_is_refused(folders):
    (folders[0] / "seed0" / "inspection.json").write_text(inspection("lit0", 5))
    with pytest.raises(RobolitError, match="not an inspection of the policy"):
        robolit.compare(folders)
