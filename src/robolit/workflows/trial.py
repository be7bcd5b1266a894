"""A blind, randomised, paired comparison of policies on a LeRobot robot."""

import itertools
import math
import random
import secrets
import time
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robolit.deploy.arm import Arm, channels
from robolit.deploy.config import TrialConfig
from robolit.deploy.controller import Controller, Pace
from robolit.deploy.operator import Attempt, Operator, Simulated, Terminal
from robolit.deploy.safety import Guard
from robolit.errors import RobolitError, require_at_least
from robolit.evaluation.contract import CLEAN
from robolit.evaluation.results import EPISODES, FORMAT_VERSION, MANIFEST
from robolit.options import check_types, listed
from robolit.policy.acting import ActingPolicy
from robolit.policy.loading import load
from robolit.policy.protocol import Query
from robolit.progress import note
from robolit.provenance import library_versions
from robolit.storage import append_line, claim, read_json, read_lines, write_json, write_lines
from robolit.text import spelling
from robolit.workflows.eval_policies import identity_of

TRIAL, COMMAND = "trial.json", "robolit trial"
AXIS_OF = {"as trained": CLEAN, CLEAN: CLEAN, "lighting": "light"}
MAX_ATTEMPTS = 100_000


def schedule(
    tasks: Sequence[str], axes: Sequence[str], episodes: int, policies: int, seed: int
) -> list[tuple[int, Attempt]]:
    """Each attempt, with its policy. A condition is set up once, and a scene's attempts follow one another."""
    draw, total = random.Random(seed), len(tasks) * len(axes) * episodes * policies
    scenes, attempts = list(itertools.product(tasks, range(episodes))), list[tuple[int, Attempt]]()
    for axis in draw.sample(axes, len(axes)):
        for task, scene in draw.sample(scenes, len(scenes)):
            for turn, policy in enumerate(draw.sample(range(policies), policies)):
                attempts.append((policy, Attempt(len(attempts) + 1, total, task, axis, scene, new_scene=turn == 0)))
    return attempts


def _distinct(kind: str, names: Sequence[str]) -> list[str]:
    """Spelled as `compare` will read them."""
    names = [unicodedata.normalize("NFKC", name).strip() for name in names]
    if not names or not all(names) or len(set(map(spelling, names))) < len(names):
        raise RobolitError(f"--{kind} needs at least one name, and no two alike. It has {names}.")
    return names


def _load(runs: Sequence[str | Path], config: TrialConfig) -> list[ActingPolicy]:
    policies = [load(run, device=config.device, trust_code=config.trust_code, data=config.data) for run in runs]
    if len({identity_of(policy)["id"] for policy in policies}) < max(len(runs), 2):
        raise RobolitError("A trial needs two or more policies, all different.")
    for run, policy in zip(runs, policies, strict=True):
        if (policy.limits.names, policy.config.fps) != (policies[0].limits.names, policies[0].config.fps):
            raise RobolitError(f"{run} and {runs[0]} differ in their rate or their actions, so no robot suits both.")
    if (units := [set(x.limits.units) for x in policies if x.limits.units]) and not set.intersection(*units):
        raise RobolitError("The policies' joints are in different units, so no robot suits them all.")
    return policies


@dataclass
class _Session:
    config: TrialConfig
    arm: Arm
    operator: Operator
    thinker: ThreadPoolExecutor

    def admit(self, policy: ActingPolicy) -> float:
        """Finds what would fail, before the robot moves. Returns the seconds that it needs for a chunk."""
        features = self.arm.robot.observation_features
        channels(policy.config.state_names, features, "state")
        for name in policy.cameras:
            if name not in (*features, *self.config.absent):
                raise RobolitError(f"The robot has no camera {name}. Add it to --robot.cameras, or to --absent.")
        sizes = {name: features[name][:2] for name in policy.cameras if name in features}
        for task in self.config.tasks:
            policy.warm_up(self.config.absent, task, sizes)
            if (understood := policy.understand(task)) != task:
                note(f"{task!r} is understood as {understood!r}.")
        start = time.monotonic()
        policy.warm_up(self.config.absent, self.config.tasks[0], sizes)
        return 1.2 * (time.monotonic() - start) * bool(self.arm.period)

    def _query(self, policy: ActingPolicy, task: str, seen: dict[str, Any]) -> Query:
        images = {name: None if name in self.config.absent else seen[name] for name in policy.cameras}
        return Query(images, [seen[key] for key in channels(policy.config.state_names, seen, "state")], task)

    def run(self, policy: ActingPolicy, attempt: Attempt, pace: Pace) -> dict[str, Any]:
        self.operator.prepare(attempt)
        steps, limited, controller = 0, 0, Controller(policy, self.arm, pace, self.thinker)
        while steps < self.config.seconds * policy.config.fps:
            action = controller(self._query(policy, attempt.task, self.arm.observe()))
            if self.operator.wants_stop():
                break
            limited += self.arm.move(action, policy.limits, self.config.limit_scale)
            steps += 1
        self.arm.hold()
        record = {"task": attempt.task, "axis": attempt.condition, "episode": attempt.scene}
        return record | {"success": self.operator.mark(), "attempt": attempt.number, "steps": steps, "limited": limited}


def _open_logs(out: Path, identity: dict[str, Any], planned: int) -> list[Path]:
    """A results folder for each policy, as `robolit eval` writes them."""
    logs = []
    for number, policy in enumerate(identity["policies"], start=1):
        (folder := out / f"{number}-{policy['name']}").mkdir(exist_ok=True)
        manifest = {key: identity[key] for key in ("format_version", "protocol")} | {"policy": policy}
        write_json(folder / MANIFEST, manifest | {"selection": {"planned_in_all_shards": planned}, "command": COMMAND})
        logs.append(folder / EPISODES)
        if logs[-1].exists():
            write_lines(logs[-1], read_lines(logs[-1]))  # without a line that a crash tore
    return logs


def trial(
    runs: Sequence[str | Path], out: str | Path, *, robot: Any, operator: Operator | None = None, **options: Any
) -> Path:
    """Runs or resumes a trial, and returns its folder, for `compare`.

    Args:
        runs: Two or more runs, checkpoint folders of ours or of LeRobot's, or Hub ids.
        out: The results folder.
        robot: A LeRobot `RobotConfig`. It is refused, before it moves, if its channels or units are not the policies'.
        operator: Sets the scenes and marks the attempts. Default: a person at the terminal.
        **options: The fields of `TrialConfig`.
    """
    options["data"] = listed(options.get("data", ()))
    check_types(config := TrialConfig(out=Path(out).expanduser(), **options))
    require_at_least(1, episodes=config.episodes)
    require_at_least(0.01, seconds=config.seconds)
    tasks = _distinct("tasks", config.tasks)
    axes = _distinct("conditions", [AXIS_OF.get(spelling(x.replace("-", " ")), x) for x in config.conditions])
    if (planned := len(tasks) * len(axes) * config.episodes) * len(runs) > MAX_ATTEMPTS:
        raise RobolitError(f"A trial may have at most {MAX_ATTEMPTS:,} attempts. Lower --episodes.")
    policies = _load(runs, config)
    guards = [Guard.of(policy, config.limit_scale) for policy in policies]
    for guard in guards:
        guard.require_robot(robot)
    arm = Arm(robot, policies[0].limits.names, policies[0].config.fps)
    if robot.type == "tabletop":
        arm.period, operator = 0, operator or Simulated(arm.robot)
        for task, axis in itertools.product(tasks, axes):
            arm.robot.arrange(task, axis, 0)
    session = _Session(config, arm, operator or Terminal(), ThreadPoolExecutor(1))
    pace = Pace.of(policies, max(session.thinker.submit(session.admit, policy).result() for policy in policies))
    if pace.seconds and not pace.delay:
        note(f"A chunk takes {pace.seconds:.2f} s, over half of the time that it lasts, so the arm stops for each.")

    protocol = {"benchmark": "trial", "robot": robot.type, "execute_steps": Pace.of(policies, 0).execute_steps}
    protocol |= {name: getattr(config, name) for name in ("seconds", "absent")}
    protocol["limit_scale"] = config.limit_scale if config.limit_scale < math.inf else None  # JSON has no infinity.
    # Two seeds of one recipe are rivals here, not repeats.
    rivals = [found | {"family": found["id"]} for found in map(identity_of, policies)]
    identity = {"format_version": FORMAT_VERSION, "protocol": protocol, "policies": rivals}
    identity |= {"tasks": tasks, "conditions": axes, "episodes": config.episodes}
    with claim(config.out, TRIAL, identity, order_seed=secrets.randbits(48), versions=library_versions()):
        logs = _open_logs(config.out, identity, planned)
        done = {record["attempt"] for log in logs for record in read_lines(log)}
        order = schedule(tasks, axes, config.episodes, len(policies), read_json(config.out / TRIAL)["order_seed"])
        if remaining := [(index, attempt) for index, attempt in order if attempt.number not in done]:
            with session.thinker, arm.connected(session.operator.confirm):
                seen = arm.observe()
                for guard in guards:
                    guard.require_state([seen[key] for key in channels(guard.state_names, seen, "state")])
                arm.go_home(policies[0].limits)
                for index, attempt in remaining:
                    marked = False
                    while not marked:
                        record = session.run(policies[index], attempt, pace)
                        if marked := record["success"] is not None:
                            append_line(logs[index], record)
                        arm.go_home(policies[0].limits)
    return config.out
