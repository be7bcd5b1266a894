import pytest

from robolit.cli import main
from robolit.cli.common import given_options
from robolit.cli.train import GROUPS

YAML = (
    "# mine\ndata: [a, b]\nout: runs/é\nlr: 1e-4\nsteps: 2e4\nbatch-size: 010\naugment: no\nhost_options: {x: 1e-2}\n"
)
JSON = """{"data": ["a", "b"], "out": "runs/é", "lr": 1e-4, "steps": 2e4, "batch-size": 10,
"augment": false, "host_options": {"x": 0.01}}"""


@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("a.json", JSON)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_as_people_save_it_sets_what_flags_do_not(tmp_path, name, text, encoding, newline):
    (path := tmp_path / name).write_text(text, encoding, newline=newline)
    found = given_options("train", "", GROUPS, ["--config", str(path), "--out", "there"])
    assert [found[name] for name in ("lr", "steps", "batch_size", "augment")] == [1e-4, 20_000, 10, False]
    assert (found["data"], str(found["out"]), float(found["host_options"]["x"])) == (("a", "b"), "there", 0.01)


def test_text_that_looks_like_a_number_stays_text(tmp_path):
    (path := tmp_path / "a.yaml").write_text("data: 007\nout: 1.10\ninstruction: no\nseed: 007\nlr:\n")
    found = given_options("train", "", GROUPS, ["--config", str(path)])
    assert (found["data"], str(found["out"]), found["instruction"], found["seed"]) == (("007",), "1.10", "no", 7)
    assert "lr" not in found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bach_size: 3", "'bach_size'. Did you mean batch_size?"),
        ("steps: 3\nsteps: 4", "sets steps twice"),
        ("augment: sometimes", "augment must be a valid boolean"),
        ("batch-size: 3\nbatch_size: 4", "sets batch_size twice"),
        ('{"steps": 3, "steps": 4}', "sets steps twice"),
        ('{"steps": true}', "steps cannot be True"),
        ("steps: [", "not valid YAML"),
        ("", "must hold options"),
    ],
)
def test_a_bad_file_is_named(tmp_path, capsys, text, message):
    (path := tmp_path / ("a.json" if text.startswith("{") else "a.yaml")).write_text(text)
    assert main(["train", "--config", str(path)]) == 2 and message in capsys.readouterr().err
