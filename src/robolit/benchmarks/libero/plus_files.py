"""Which files of a LIBERO-Plus checkout an instance needs, read from its sources without importing them."""

import os
import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from robolit.benchmarks.libero.assets import FOLDERS
from robolit.errors import RobolitError
from robolit.evaluation.contract import Episode


def definition_of(root: Path, suite: str, instance: str) -> Path:
    """Camera, start pose and noise are spelled in an instance's name, and have no file."""
    path = root / "bddl_files" / suite / f"{instance.split('_view_')[0]}.bddl"
    if not path.is_file():
        raise RobolitError(f"{path} is missing. Restore the checkout with `git checkout .`")
    return path


def start_states_of(root: Path, episode: Episode) -> Path:
    """The file that holds an instance's start state."""
    if episode.axis == "layout":
        return root / "init_files" / "libero_newobj" / episode.suite / f"{episode.details['instance']}.pruned_init"
    return root / "init_files" / episode.suite / f"{episode.task}.pruned_init"


@cache
def _models(root: Path) -> dict[str, Path]:
    """The XML file of each scene and added object, by its class's name in lower case without underscores."""
    models = {}
    for source in [*root.glob("envs/problems/*.py"), *root.glob("envs/objects/custom_objects.py")]:
        for body in re.split(r"^class ", source.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
            if found := re.search(r'"(?:assets/)?((?:scenes|new_objects)/[^"]+\.xml)"', body):
                models[body.split("(")[0].lower().replace("_", "")] = root / "assets" / found[1]
    return models


@cache
def _missing_for_model(model: Path) -> list[Path]:
    if not model.is_file():
        return [model]
    named = (element.get("file") for element in ElementTree.parse(model).iter())
    return [path for name in named if name and not (path := Path(os.path.normpath(model.parent / name))).is_file()]


def missing_files(root: Path, episode: Episode) -> list[Path]:
    """Those that an instance needs and the checkout lacks."""
    text = definition_of(root, episode.suite, episode.details["instance"]).read_text(encoding="utf-8")
    names = [name.lower().replace("_", "") for name in re.findall(r"(?:\(problem| -) +([^\s)]+)", text)]
    always = [start_states_of(root, episode), *(root / "assets" / folder for folder in FOLDERS)]
    return [path for path in always if not path.exists()] + [
        path for name in names if name in _models(root) for path in _missing_for_model(_models(root)[name])
    ]
