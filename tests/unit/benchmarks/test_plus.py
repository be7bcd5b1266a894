import json
from collections import Counter
from pathlib import Path

import pytest

import robolit
from robolit import RobolitError
from robolit.benchmarks.libero.assets import FOLDERS
from robolit.benchmarks.libero.plus import AXIS_OF, LISTING, LiberoPlus, stratified_sample
from robolit.benchmarks.libero.tasks import OFFICIAL_SUITES, suite_tasks
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import Selection
from robolit.policy.protocol import EvalPolicy

LIGHT = "scenes/lights/dim.xml"
ENDINGS = {
    "background": "table_{}",
    "camera": "view_{}_0_100_0_0_initstate_0",
    "noise": "view_0_0_100_0_0_initstate_0_noise_{}",
    "light": "light_{}",
    "robot": "view_0_0_100_0_0_initstate_{}",
    "layout": "add_{}",
    "language": "language_{}_view_0_0_100_0_0_initstate_0",
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Instances named as the fork names them: of each task on each axis, 2 to 5 by suite. That is 980."""
    categories, listing = {axis: category for category, axis in AXIS_OF.items()}, {}
    for count, suite in enumerate(OFFICIAL_SUITES, start=2):
        kinds = [(task, axis, n) for task in suite_tasks(suite) for axis in ENDINGS for n in range(1, count + 1)]
        listing[suite] = [
            {
                "id": i,
                "name": f"{task.name}_{ENDINGS[axis].format(n)}",
                "category": categories[axis],
                "difficulty_level": n,
            }
            for i, (task, axis, n) in enumerate(kinds)
        ]
    return write_checkout(tmp_path_factory.mktemp("plus"), listing)


def write_checkout(folder, listing):
    """A listing of instances, over one-line definitions."""
    root = folder / "libero" / "libero"
    files = {"envs/problems/tables.py": f'class Dim_Table(Table):\n    scene = "{LIGHT}"\n'}
    for suite, entries in listing.items():
        files |= {f"init_files/{suite}/{task.name}.pruned_init": "" for task in suite_tasks(suite)}
        for name in {entry["name"].split("_view_")[0] for entry in entries}:
            problem = "Dim_Table" if "_light_" in name else "Table"
            files[f"bddl_files/{suite}/{name}.bddl"] = f"(define (problem {problem}) (:language Kindly  do it))"
    for name, text in (
        files | {LISTING: json.dumps(listing)} | {f"assets/{name}/file": "" for name in FOLDERS}
    ).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return folder


def plus(checkout, prompts):
    return LiberoPlus().configured(EvalConfig(Path(), libero_plus=checkout, prompts=prompts), EvalPolicy(None))


def instances(checkout, prompts="clean"):
    return plus(checkout, prompts).instances(Selection(OFFICIAL_SUITES))


def test_debris_is_cleaned_by_default_and_the_protocol_says_so(checkout):
    pairs = list(zip(instances(checkout), instances(checkout, "official"), strict=True))
    assert sum(clean.instruction != official.instruction for clean, official in pairs) == 6 * 140
    stock = {task.instruction for suite in OFFICIAL_SUITES for task in suite_tasks(suite)}
    assert {clean.instruction for clean, _ in pairs} == stock | {"kindly do it"}
    assert pairs[0][1].instruction == pairs[0][0].instruction + " table 1"
    assert plus(checkout, "official").protocol()["prompts"] == "official"


def test_a_sample_is_seeded_and_stratified(checkout):
    listed = instances(checkout)
    sample = stratified_sample(listed, 703, seed=0)
    assert sample == stratified_sample(listed, 703, seed=0) != stratified_sample(listed, 703, seed=1)
    assert sorted(Counter(episode.axis for episode in sample).values()) == [100] * 4 + [101] * 3
    drawn, whole = (
        Counter((e.details["difficulty"], e.suite) for e in x if e.axis == "layout") for x in (sample, listed)
    )
    assert all(abs(drawn[stratum] - 100 * count / 140) < 1 for stratum, count in whole.items())
    assert stratified_sample(listed, 980, seed=0) == listed


def test_missing_files_are_named_before_the_first_episode(checkout, tmp_path):
    def never(images, state, instruction):
        raise AssertionError

    with pytest.raises(RobolitError, match=rf"(?s)light: 1, such as assets/{LIGHT}.*--axes camera\.") as refusal:
        robolit.evaluate(
            never, tmp_path / "out", benchmark="libero-plus", libero_plus=checkout, axes=["camera", "light"]
        )
    assert "assets.zip" in str(refusal.value) and not (tmp_path / "out").exists()
