import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "robolit"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_method_imports_only_torch():
    for path in (PACKAGE / "method").glob("*.py"):
        for name in imports(path):
            assert name[0] in {"torch", *sys.stdlib_module_names} or name[:2] == ["robolit", "method"], (path, name)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "train",
        "eval",
        "compare",
        "data replay",
        "data collect",
        "demo",
        "push",
        "data check",
        "serve",
        "inspect",
        "study",
        "trial",
    ],
)
def test_help_loads_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robolit", *command.split(), "--help"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "usage: robolit" in done.stdout and "default: None" not in done.stdout
    assert not {"torch", "lerobot", "pandas"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_own_loop_example_learns_to_use_its_image():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "own_loop.py"], text=True)
    figures = {name: float(value) for name, value in (line.split(": ") for line in printed.splitlines())}
    # Without the image, neither error could go below the goal's variance, 0.56.
    assert figures["action error"] < 0.1
    assert figures["pose error"] < 0.1 < figures["copying the state"]
