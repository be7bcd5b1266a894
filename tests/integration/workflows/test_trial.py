import json
import os
import signal
from collections import Counter
from itertools import pairwise
from threading import Timer

import numpy as np
import pytest
import torch

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.deploy.arm import keep_torque
from robolit.deploy.controller import Pace
from robolit.deploy.safety import limited
from robolit.storage import read_lines
from robolit.workflows.trial import schedule
from tests.conftest import QUICK
from tests.integration.deploy.follower import EVENTS, JOINTS, FollowerConfig, LimpConfig
from tests.integration.deploy.test_server import client
from tests.integration.plugin.test_lerobot import ACT, DIFFUSION, as_batch, save_stock_policy
from tests.toy_data import write_dataset

SHORT = {"tasks": ["lift it"], "conditions": ["as-trained", "lighting"], "episodes": 2, "seconds": 0.1}


@pytest.fixture(autouse=True)
def quick_and_clean(monkeypatch, tmp_path):
    monkeypatch.setattr("robolit.deploy.arm.HOMING_SECONDS", 0.01)
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", tmp_path / "calibration")
    EVENTS.clear()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, ramp = tmp_path_factory.mktemp("follower"), np.arange(13)[:, None] * [2.0, 1, 0.1]
    episodes = [(ramp[:-1] * pace, ramp[1:] * pace, "lift it") for pace in (0.5, 1)]
    data = write_dataset(root / "data", episodes, {"front": (32, 32)}, 100, state_names=JOINTS, action_names=JOINTS)
    return [
        robolit.train(data, root / x, recipe=x, goal="joints", units="degrees", **QUICK).run
        for x in ("baseline", "lit")
    ]


class Person:
    def __init__(self, marks):
        self.marks, self.attempts = iter(marks), []

    def confirm(self, message):
        EVENTS.extend(["supported"] * ("support it" in message))

    def prepare(self, attempt):
        self.attempts.append(attempt)

    def wants_stop(self):
        return False

    def mark(self):
        if (mark := next(self.marks)) == "ctrl-c":
            raise KeyboardInterrupt
        return mark


def records(out):
    return sorted((x for path in out.glob("*/episodes.jsonl") for x in read_lines(path)), key=lambda x: x["attempt"])


def test_the_order_is_paired_and_cannot_be_guessed():
    order = schedule(["a", "b"], ["clean", "light"], 100, 2, seed=0)
    for (one, first), (other, second) in zip(order[::2], order[1::2], strict=True):
        assert {one, other} == {0, 1} and first.new_scene and not second.new_scene
        assert (first.task, first.condition, first.scene) == (second.task, second.condition, second.scene)
    assert len({(x.task, x.condition, x.scene) for _, x in order}) == 400
    leaders = [policy for policy, _ in order[::2]]
    assert all(70 < count < 130 for count in Counter(pairwise(leaders)).values())


def test_it_resumes_after_ctrl_c_with_the_arm_held_and_never_oversteps(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("robolit.workflows.trial.Pace.of", lambda *_: Pace(2))  # As for a policy that is too slow.
    out, first, second = tmp_path / "trial", Person([True, None, False, True, "ctrl-c"]), Person([True] * 5)
    with pytest.raises(KeyboardInterrupt):
        robolit.trial(runs, out, robot=FollowerConfig(), operator=first, **SHORT)
    *sent, end = EVENTS
    assert end == "held" and sent[-1] == [*sent[-2][:2], 0]
    steps = np.abs(np.diff([[-20, 0, 0], *sent], axis=0))[:, :2]
    assert steps.max(axis=0) == pytest.approx([2, 1]) and steps[:20, 0] == pytest.approx(1)  # Homing is slower.
    # The wheel stops whenever the policy thinks, which is every second step.
    assert any(x[2] for x in sent) and not any(all(x[2] for x in sent[i : i + 3]) for i in range(len(sent)))
    robolit.trial(runs, out, robot=FollowerConfig(), operator=second, **SHORT)
    assert [x.number for x in first.attempts + second.attempts] == [1, 2, 2, 3, 4, 4, 5, 6, 7, 8]
    assert [x["success"] for x in records(out)] == [True, False] + [True] * 6
    assert {x["axis"] for x in records(out)} == {"clean", "light"}
    with pytest.raises(RobolitError, match="different work"):
        robolit.trial(runs[::-1], out, robot=FollowerConfig(), operator=second, **SHORT)


@pytest.mark.parametrize(("config", "ending"), [(FollowerConfig, ["held"]), (LimpConfig, ["supported", "fell"])])
def test_after_an_error_it_stops_and_is_not_dropped(runs, tmp_path, config, ending):
    with pytest.raises(TimeoutError):
        robolit.trial(runs, tmp_path / "trial", robot=config(camera_fails=True), operator=Person([]), **SHORT)
    moving, *after = EVENTS[-len(ending) - 2 :]
    assert moving[2] > 0 and after == [[*moving[:2], 0], *ending]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_holds_as_ctrl_c_does_and_with_no_terminal_the_arm_is_not_dropped(runs, tmp_path, name):
    class Gone(Person):
        def wants_stop(self):
            return EVENTS[-1][2] > 0 and signal.raise_signal(getattr(signal, name))

        def confirm(self, message):
            if "support it" in message:
                signal.raise_signal(signal.SIGHUP)  # A closing terminal sends two.
                Timer(0.3, lambda: (EVENTS.append("supported"), os.kill(os.getpid(), signal.SIGTERM))).start()
                raise OSError("The terminal is closed.")

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        robolit.trial(runs, tmp_path / "trial", robot=LimpConfig(), operator=Gone([]), **SHORT)
    moving, *after = EVENTS[-4:]
    assert moving[2] > 0 and after == [[*moving[:2], 0], "supported", "fell"]
    assert signal.getsignal(signal.SIGTERM) is before


def test_lerobot_rollout_refuses_another_rate_or_other_units(runs, monkeypatch):
    from lerobot.scripts import lerobot_rollout

    monkeypatch.setattr("signal.signal", lambda *_: None)  # It would keep pytest's Ctrl-C.
    command = ["lerobot-rollout", "--robot.type=test_follower", f"--policy.path={runs[0]}/checkpoints/000008"]
    for flags, message in (
        ([], "run at 30. Set --fps=100"),
        (["--fps=100", "--robot.use_degrees=false"], "in degrees"),
    ):
        monkeypatch.setattr("sys.argv", [*command, "--duration=1", "--play_sounds=false", *flags])
        with pytest.raises(SystemExit, match=message):
            lerobot_rollout.main()
    assert not EVENTS


def test_no_wish_gets_past_the_limits(runs):
    limits, random = robolit.load(runs[0]).limits, np.random.default_rng(0)
    for _ in range(500):
        previous = random.uniform(limits.low, limits.high)
        measured = previous + random.uniform(-1, 1, 3) * np.array(limits.lead, dtype=float)
        action = limited(limits, random.normal(0, 100, 3), previous, measured, 1)
        assert (abs(action - previous) <= np.add(limits.step, 1e-9)).all()
        assert (abs(action - measured)[:2] <= np.add(limits.lead[:2], 1e-9)).all()
        assert (limits.low <= action).all() and (action <= limits.high).all()


def test_lerobots_own_arms_keep_their_torque_or_are_known_not_to():
    from lerobot.robots.bi_so_follower import BiSOFollowerConfig
    from lerobot.robots.so_follower import SO101FollowerConfig, SOFollowerConfig
    from lerobot.robots.yam_follower import YamFollowerConfig

    one, left, right = SO101FollowerConfig(port="a"), SOFollowerConfig(port="a"), SOFollowerConfig(port="b")
    assert keep_torque(one) and keep_torque(BiSOFollowerConfig(left_arm_config=left, right_arm_config=right))
    assert not any(config.disable_torque_on_disconnect for config in (one, left, right))
    assert not keep_torque(YamFollowerConfig(port="a"))


def test_a_person_at_the_terminal_learns_nothing_of_the_policies(runs, tmp_path, monkeypatch, capsys):
    keyboard, keys = os.pipe()
    os.write(keys, b"\r\n" + b"\n\nwhat\nS\r\n" + b"\n\nf\n")
    os.close(keys)
    with os.fdopen(keyboard) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        flags = ["--robot.type", "test_follower", "--tasks", "pick", "--conditions", "dusk", "--episodes", "1"]
        assert main(["trial", *map(str, runs), "--out", str(tmp_path / "t"), *flags]) == 0
    assert [(x["success"], x["steps"]) for x in records(tmp_path / "t")] == [(True, 0), (False, 0)]
    shown = capsys.readouterr().err
    assert "Attempt 2 of 2: pick (dusk)" in shown and "baseline" not in shown and "lit" not in shown


def test_a_whole_trial_runs_on_the_tabletop_and_is_compared(tabletop_runs, tmp_path, capsys):
    out, task = str(tmp_path / "trial"), "put the red block on the white plate"
    flags = ["--robot.type=tabletop", "--tasks", task, "--episodes", "2", "--seconds", "0.6", "--absent", "wrist"]
    assert main(["trial", *map(str, tabletop_runs), "--out", out, *flags]) == 0
    assert [x["steps"] for x in records(tmp_path / "trial")] == [6] * 16
    capsys.readouterr()
    assert main(["compare", out, "--json", "--out", str(tmp_path / "report.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["episodes"], found["partial"]) == (8, False) and "distractors" in (
        tmp_path / "report.html"
    ).read_text()


def test_a_robot_that_does_not_fit_is_refused_before_it_is_connected(tabletop_runs, runs, tmp_path):
    for chosen, change, message in (
        (tabletop_runs, {}, "action has dx"),
        (runs[:1] * 2, {}, "all different"),
        (runs, {"tasks": ["Lift it", "lift it."]}, "no two alike"),
        (runs, {"absent": ["front"]}, "at least one of its cameras"),
    ):
        with pytest.raises(RobolitError, match=message):
            robolit.trial(chosen, tmp_path / "trial", robot=FollowerConfig(), operator=Person([]), **SHORT | change)
    with pytest.raises(RobolitError, match="in degrees, but with use_degrees=False"):
        robolit.trial(runs, tmp_path / "trial", robot=FollowerConfig(use_degrees=False), operator=Person([]), **SHORT)
    assert not EVENTS and not (tmp_path / "trial").exists()


@pytest.mark.parametrize(("kind", "options"), [("act", ACT), ("diffusion", DIFFUSION)])
def test_a_lerobot_checkpoint_is_loaded_served_and_tried_against_ours(kind, options, runs, tmp_path):
    data, trained = runs[0].parent / "data", tmp_path / "outputs"
    policy, before, after = save_stock_policy(
        trained / "checkpoints/last/pretrained_model", kind, "front", 3, 3, **options
    )
    images, state = {"front": np.full((64, 64, 3), 90, "uint8")}, np.array([8.0, 4, 0.4])
    torch.manual_seed(0)
    expected = after(policy.select_action(before(as_batch(images, state.astype("float32"), "lift it"))))[0]
    halved = {"front": images["front"][::2, ::2]}
    np.testing.assert_allclose(robolit.load(trained).predict(halved, state, "lift it", seed=0)[0], expected, atol=1e-5)

    with robolit.serve(trained, data=data, port=0) as server, client(server) as ask:
        served = ask({"images": images, "state": state, "prompt": "lift it"})
    assert (
        abs(served[0, 0] - state[0]) <= 2.001 < abs(expected[0] - state[0])
    )  # It is held to the demonstrations' lead.

    options = SHORT | {"robot": FollowerConfig(), "operator": Person([True] * 8), "episodes": 1}
    with pytest.raises(RobolitError, match="--data"):
        robolit.trial([trained, runs[1]], tmp_path / "trial", **options)
    assert not EVENTS
    found = robolit.compare(robolit.trial([trained, runs[1]], tmp_path / "trial", data=data, **options)).document
    assert [policy["name"] for policy in found["policies"]] == [kind, "lit+augment"] and EVENTS[-1] == "held"
    assert {record["steps"] for record in records(tmp_path / "trial")} == {10}
