import time

import av
import numpy as np
import psutil
import pytest

from robolit import RobolitError
from robolit.evaluation.results import ResultsLog
from robolit.evaluation.runner import Runner
from robolit.policy.protocol import EvalPolicy
from robolit.storage import read_lines
from tests.unit.evaluation.corridor import Corridor, episodes


def walk(queries):
    return [np.random.default_rng(query.seed).uniform(0, 1, (8, 1)) for query in queries]


def run(tmp_path, todo, predict=walk, workers=1, crashes=None, fatal=False, seed=0, cameras=("front",)):
    corridor = Corridor(tmp_path / "log", crashes or {}, fatal)
    return list(Runner(corridor, EvalPolicy(predict, cameras, 4), seed, workers).run(todo)), corridor


def test_workers_batches_and_order_change_no_start_or_noise(tmp_path):
    def looks(todo, **options):
        seen, sizes = set(), []

        def predict(queries):
            time.sleep(0.02)  # So that other workers' looks pile up.
            sizes.append(len({query.instruction for query in queries}))
            seen.update((query.instruction, query.step, query.seed, float(query.state[0])) for query in queries)
            return walk(queries)

        outcomes, _ = run(tmp_path, todo, predict, **options)
        return seen, {outcome.episode.key: (outcome.success, outcome.steps) for outcome in outcomes}, max(sizes)

    *alone, _ = looks(episodes())
    *together, tasks_in_a_batch = looks(episodes()[::-1], workers=3)
    assert alone == together and tasks_in_a_batch > 1
    assert {success for success, _ in alone[1].values()} == {True, False}
    assert not looks(episodes(), seed=1)[0] & alone[0]


def test_more_workers_than_cores_are_answered_together(tmp_path, monkeypatch):
    monkeypatch.setattr("robolit.evaluation.runner.available_cores", lambda: 1)
    sizes = []
    stand_still = lambda queries: sizes.append(len(queries)) or [np.zeros((8, 1))] * len(queries)  # noqa: E731
    run(tmp_path, episodes(tasks=1, max_steps=10), stand_still, workers=4)
    assert sizes == [4, 4, 4]


def test_scenes_are_reused_and_drawn_only_for_a_look(tmp_path):
    outcomes, corridor = run(tmp_path, episodes(max_steps=10), lambda queries: [np.zeros((8, 1))] * len(queries))
    assert {(outcome.success, outcome.steps) for outcome in outcomes} == {(False, 10)}
    assert corridor.count("open") == 3 and corridor.count("draw") == 12 * 3  # At steps 0, 4 and 8.
    run(tmp_path, episodes(), cameras=())
    assert corridor.count("draw") == 12 * 3


@pytest.mark.parametrize("fatal", [False, True])
def test_a_crash_is_retried_and_then_an_error_not_a_failure(tmp_path, fatal):
    steady, _ = run(tmp_path, episodes(tasks=1))
    outcomes, corridor = run(tmp_path, episodes(tasks=1), crashes={1: 2, 2: 99}, fatal=fatal)
    assert [o.success for o in outcomes] == [None if o.episode.index == 2 else o.success for o in steady]
    assert outcomes[1].steps == steady[1].steps and corridor.count("crash 2") == 3
    assert ("exit status 9" if fatal else "the floor gave way") in outcomes[2].error


def test_a_simulator_that_never_works_stops_the_run(tmp_path):
    with pytest.raises(RobolitError, match=r"5 episodes in a row.*gave way"):
        run(tmp_path, episodes(), crashes=dict.fromkeys(range(4), 99))


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (np.zeros((3, 1)), "at least 4 actions"),
        (np.zeros((4, 2)), r"shape \(4, 2\)"),
        (np.full((4, 1), np.nan), "finite"),
    ],
)
def test_a_bad_chunk_is_the_policys_fault_and_leaves_no_worker(tmp_path, chunk, message):
    before = set(psutil.Process().children())
    with pytest.raises(RobolitError, match=message):
        run(tmp_path, episodes(), lambda queries: [chunk] * len(queries), workers=2)
    assert set(psutil.Process().children()) <= before


def test_resuming_counts_nothing_twice_and_tries_errors_again(tmp_path):
    def sitting(todo, crashes):
        log = ResultsLog(tmp_path, videos=1)
        runner = Runner(Corridor(tmp_path / "log", crashes), EvalPolicy(walk, (), 4), 0, 2, log.wants_video)
        for outcome in runner.run(log.remaining(todo)):
            log.add(outcome)
        return read_lines(tmp_path / "episodes.jsonl")

    assert [record["success"] for record in sitting(episodes()[:4], {3: 99})].count(None) == 1
    with (tmp_path / "episodes.jsonl").open("a") as file:
        file.write('{"task": "task1", "axis": "cl')
    records = sitting(episodes(), {})
    assert sorted((r["task"], r["axis"], r["episode"]) for r in records) == [episode.key for episode in episodes()]
    assert sitting(episodes(), {}) == records

    filmed = {record["success"]: record for record in records if "video" in record}
    assert set(filmed) == {True, False} and len(list((tmp_path / "videos").iterdir())) == 2
    with av.open(str(tmp_path / filmed[True]["video"])) as video:
        assert list(video.decode())[-1].to_ndarray(format="rgb24").mean() > 195  # It arrives, as the episode did.


@pytest.mark.parametrize("every", [1, 4])
def test_a_history_is_the_steps_just_before_and_no_others_are_drawn(tmp_path, every):
    asked, corridor = [], Corridor(tmp_path / "log", {})

    def stride(queries):
        asked.extend(queries)
        return [np.full((4, 1), 0.5)] * len(queries)

    list(Runner(corridor, EvalPolicy(stride, ("front",), every, history=2), 0, 1).run(episodes(1, 1, max_steps=9)))
    assert [query.step for query in asked] == list(range(0, 9, every))
    for query in asked:
        behind = [float(query.state[0] - earlier.state[0]) for earlier in query.past]
        assert behind == pytest.approx([1, 0.5][max(0, 2 - query.step) :])
        assert all(x.images["front"][0, 0, 0] == int(20 * x.state[0]) for x in query.past)
    assert corridor.count("draw") == {1: 9, 4: 7}[every]
