"""What ends a command with one message, and what that message may hold."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.evaluation.worker import Worker, WorkerCrash
from robolit.progress import note, progress
from tests.unit.analysis.test_compare import write

ESCAPES = "a\x1b[2Jb\x9b31mc\x07d\re\u202ef"
needs_a_full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def test_no_error_note_or_bar_steers_the_terminal(tmp_path, capfd):
    assert main(["compare", str(tmp_path / ESCAPES)]) == 2
    note(f"{ESCAPES}\nپی\u200cگیری 方块")
    with progress(ESCAPES, 1) as advance:
        advance(status=ESCAPES)
    shown = capfd.readouterr().err
    assert shown.count("a [2Jb 31mc d e f") == 5 and "f\nپی\u200cگیری 方块\n" in shown


def fill_the_disk(*_, **__):
    Path("/dev/full").write_text("x")


def fail_in_rust(*_, **__):
    save_file({"x": np.zeros(1)}, "/no/such/folder/model.safetensors")


def fail_in_a_loader(*_, **__):
    from torch.utils.data import DataLoader

    next(iter(DataLoader([0], num_workers=1, collate_fn=fill_the_disk)))


def fail_in_a_worker(*_, **__):
    worker = Worker()
    try:
        worker.call(lambda: Path("/dev/full").write_text("x"))
    finally:
        worker.close()


@needs_a_full_disk
@pytest.mark.parametrize("fault", [fill_the_disk, fail_in_rust, fail_in_a_loader, fail_in_a_worker])
def test_an_error_of_the_system_is_one_line_and_status_2(fault, monkeypatch, capfd):
    monkeypatch.setattr(robolit, "compare", fault)
    assert main(["compare", "results"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("robolit: ") and ("No such file" if fault is fail_in_rust else "No space left") in line


@needs_a_full_disk
def test_a_report_printed_to_a_full_disk_ends_the_same_way(tmp_path):
    command = [sys.executable, "-m", "robolit", "compare", write(tmp_path / "a", {"clean": 5})]
    with Path("/dev/full").open("w") as full:
        environment = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr) == (2, "robolit: [Errno 28] No space left on device\n")


def test_a_bug_is_not_passed_off_as_bad_input(monkeypatch):
    monkeypatch.setattr(robolit, "compare", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["compare", "results"])
    worker = Worker()
    try:
        with pytest.raises(WorkerCrash, match="ZeroDivisionError"):
            worker.call(lambda: 1 / 0)
        with pytest.raises(RobolitError, match="No such file"):
            worker.call(os.stat, "/no/such/file")
    finally:
        worker.close()
