import json

import pytest

from robolit.cli import main
from robolit.provenance import VERSION

QUICK = ["--size", "tiny", "--steps", "4", "--horizon", "4", "--batch-size", "2"]


def test_train_prints_one_json_document_and_progress_elsewhere(toy, tmp_path, capfd):
    out = tmp_path / "[red]run"
    options = ["--no-augment", "--interface", '{"latents": 3}', "--json"]
    assert main(["train", "--data", str(toy), "--out", str(out), *QUICK, *options]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["checkpoint"] == str(out / "checkpoints" / "000004")
    assert "Stage 2: 3/3 in" in printed.err and "copying the state" in printed.err
    stored = json.loads((out / "run.json").read_text())
    assert stored["format_version"] == 2 and stored["versions"]["lerobot"]
    assert (
        stored["config"]["data"]["augmentation"]["name"] == "none"
        and stored["config"]["policy"]["interface"]["latents"] == 3
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Choose from: demo, data check"),
        ("train --data ./nowhere --out run", "nowhere has no meta/info.json"),
        ("eval ./nowhere --out results", "is not a run"),
        ("eval ./nowhere --out results --benchmark libero-plus", "--libero-plus DIR"),
        ("compare nowhere", "no episodes.jsonl"),
        ("data replay nowhere.hdf5 --out dataset", "is not a file"),
        ("data replay nowhere.hdf5 --out dataset --size 99", "even number"),
    ],
)
def test_bad_input_ends_with_status_2_and_one_message(command, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    printed = capfd.readouterr()
    assert not printed.out and message in printed.err and printed.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_version_is_printed(capfd):
    assert main(["--version"]) == 0
    assert capfd.readouterr().out == f"robolit {VERSION}\n"


def test_a_missing_extra_prints_its_install_command(monkeypatch, capfd):
    monkeypatch.setattr("robolit.errors.find_spec", lambda _: None)
    assert main(["eval", "./run", "--benchmark", "libero", "--out", "results"]) == 2
    assert 'pip install ".[libero]"' in capfd.readouterr().err
