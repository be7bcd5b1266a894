import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "robolit"
LAYERS = [
    {"method"},
    {"errors", "hub", "options", "progress", "provenance", "registry", "seeds", "storage", "text"},
    {"data", "hosts"},
    {"policy", "training"},
    {"evaluation"},
    {"benchmarks"},
    {"analysis", "deploy", "testing"},
    {"workflows"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            if name[0] == "robolit" and name[1:] and name[1] != home:
                assert HEIGHT[name[1]] < HEIGHT[home] or HEIGHT[name[1]] == HEIGHT[home] in (1, 3), (path, name)


def test_simulator_workers_load_no_torch():
    modules = "evaluation.runner benchmarks.tabletop.simulation benchmarks.libero.plus benchmarks.libero.shifts"
    script = "".join(f"import robolit.{name};" for name in modules.split()) + "import sys; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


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
    assert done.returncode == 0 and "usage: robolit" in done.stdout
    assert not {"torch", "lerobot", "pandas"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_own_loop_example_learns_to_use_its_image():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "own_loop.py"], text=True)
    figures = {name: float(value) for name, value in (line.split(": ") for line in printed.splitlines())}
    # Without the image, neither error could go below the goal's variance, 0.56.
    assert figures["action error"] < 0.1
    assert figures["pose error"] < 0.1 < figures["copying the state"]
