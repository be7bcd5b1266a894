"""Reads results folders, and sorts them into policies: shards are merged, and seeds are kept side by side."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robolit.errors import RobolitError
from robolit.evaluation.contract import AXES, CLEAN
from robolit.evaluation.results import EPISODES, FORMAT_VERSION, MANIFEST
from robolit.progress import note
from robolit.storage import PARTIAL, check_format, differences, read_json, read_lines
from robolit.text import spelling

INSPECTION = "inspection.json"  # Beside a policy's episodes: what `robolit inspect` measured of it.

type Key = tuple[str, str, str]  # task, axis, episode
type Record = dict[str, Any]


@dataclass(frozen=True)
class Results:
    """What one results folder holds."""

    folder: Path
    records: dict[Key, Record]
    manifest: dict[str, Any]  # empty, if another tool wrote the folder
    offline: dict[str, Any] | None = None  # from its inspection

    @property
    def policy(self) -> dict[str, Any]:
        """The policy's identity: as stored or, for another tool's folder, as its path implies."""
        if self.manifest:
            return self.manifest["policy"]
        # As published results are laid out: <policy>/seed<N>, and perhaps shard<N> in that.
        folder = self.folder.resolve()
        folder = folder.parent if re.fullmatch(r"shard[-_]?\d+", folder.name) else folder
        home = folder.parent if re.fullmatch(r"seed\d+", folder.name) else folder
        return {"name": home.name, "recipe": home.name, "id": str(folder), "family": str(home)}


@dataclass
class PolicyResults:
    """One policy, or one recipe trained with several seeds."""

    name: str
    sources: list[Results] = field(default_factory=list)
    seeds: dict[str, dict[Key, Record]] = field(default_factory=dict)  # by the policy's id

    @property
    def policy(self) -> dict[str, Any]:
        """The identity of its first folder's policy."""
        return self.sources[0].policy

    @property
    def is_blind(self) -> bool:
        """Whether it is the control that uses no camera."""
        return self.policy.get("recipe") == "blind"

    @property
    def families(self) -> set[str]:
        """More than one only if it was pooled by name."""
        return {source.policy["family"] for source in self.sources}

    @property
    def offline(self) -> dict[str, dict[str, Any]]:
        """The figures of the seeds that were inspected, by the policy's id."""
        return {source.policy["id"]: source.offline for source in self.sources if source.offline}

    def add(self, results: Results) -> None:
        """Takes in a shard or a seed, and refuses episodes that it has already."""
        known = self.seeds.setdefault(results.policy["id"], {})
        if twice := known.keys() & results.records.keys():
            other = next(r for r in self.sources if r.policy["id"] == results.policy["id"] and twice & r.records.keys())
            raise RobolitError(
                f"{other.folder} and {results.folder} hold the same policy on {len(twice)} of the same episodes, "
                "which would count twice. Leave one out."
            )
        known |= results.records
        self.sources.append(results)


def _key(record: Any, where: str) -> Key:
    if not isinstance(record, dict):
        raise RobolitError(f"{where} is not a JSON object.")
    for name in ("task", "axis", "episode", "success"):
        if name not in record:
            raise RobolitError(f"{where} has no {name}. Each line needs task, axis, episode and success.")
    if record["success"] not in (True, False, None):
        raise RobolitError(f"{where} has success {record['success']!r}. It must be true, false or, for an error, null.")
    parts = []
    for name in ("task", "axis", "episode"):
        value = record[name]
        value = int(value) if isinstance(value, float) and value.is_integer() else value  # As tables export them.
        if type(value) not in (str, int):
            raise RobolitError(f"{where} has {name} {value!r}. It must be text or a whole number.")
        parts.append(unicodedata.normalize("NFKC", str(value)).strip())
    task, axis, episode = parts
    return task, axis.lower() if axis.lower() in (CLEAN, *AXES) else axis, episode


def _require_one_spelling(everything: Sequence[Results]) -> None:
    """Two spellings of one name would split its episodes, and pair none of them."""
    for position, kind in enumerate(("task", "axis")):
        spellings: dict[str, str] = {}
        for results in everything:
            for name in dict.fromkeys(key[position] for key in results.records):
                other = spellings.setdefault(spelling(name), name)
                if other != name:
                    raise RobolitError(
                        f"{results.folder} has the {kind} {name!r}, and elsewhere it is {other!r}. "
                        "Spell them alike, or give them names that differ."
                    )


def _offline_figures(file: Path, manifest: dict[str, Any]) -> dict[str, Any] | None:
    if not manifest or not file.exists():
        return None
    by_id = {figures["id"]: figures for figures in read_json(file).get("runs", {}).values() if "id" in figures}
    if by_id and manifest["policy"]["id"] not in by_id:
        raise RobolitError(f"{file} is not an inspection of the policy that was scored there. Move it away.")
    return by_id.get(manifest["policy"]["id"])


def read_results(file: Path) -> Results:
    """Reads and checks an episodes.jsonl, with the protocol and the inspection beside it."""
    manifest = read_json(file.with_name(MANIFEST)) if file.with_name(MANIFEST).exists() else {}
    if manifest:
        check_format(manifest, file.with_name(MANIFEST), FORMAT_VERSION)
    records: dict[Key, Record] = {}
    # Only our own results say how many episodes to expect, so only there is a torn last line noticed otherwise.
    for number, record in enumerate(read_lines(file, drop_torn_end=bool(manifest)), start=1):
        key = _key(record, f"Record {number} of {file}")
        if key in records and records[key]["success"] is not None:
            raise RobolitError(f"Record {number} of {file} repeats task {key[0]}, axis {key[1]}, episode {key[2]}.")
        records[key] = record | {"task": key[0], "axis": key[1]}
    if not records:
        raise RobolitError(f"{file} holds no episodes.")
    return Results(file.parent, records, manifest, _offline_figures(file.with_name(INSPECTION), manifest))


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """At any depth and through links. `glob` would pass over a folder that it may not read, in silence."""
    visited.add(folder.resolve())
    inside = {path.name: path for path in sorted(folder.iterdir())}
    if folder.name == "meta" and "info.json" in inside:  # A LeRobot dataset has an episodes.jsonl too.
        return
    if MANIFEST in inside and EPISODES not in inside and "policy" in read_json(inside[MANIFEST]):
        raise RobolitError(f"{folder} has a {MANIFEST} and no {EPISODES}. Finish that evaluation, or move it away.")
    for name, path in inside.items():
        if name == EPISODES:
            yield path
        elif path.is_dir():
            yield from _files_under(path, visited) if path.resolve() not in visited else ()
        elif path.is_symlink() and not path.exists():
            note(f"{path} is left out: it is a link to nothing.")
        elif re.match(r"episodes.*\.jsonl", name.lower()) and not name.endswith(PARTIAL):
            note(f"{path} is left out: only files named {EPISODES} are read.")


def _files(path: Path) -> list[Path]:
    if path.is_file() and path.name == EPISODES:
        return [path]
    if not path.is_dir() or not (found := list(_files_under(path, set()))):
        raise RobolitError(f"There is no {EPISODES} in {path}. Name the --out of `robolit eval`.")
    return sorted(found, key=lambda file: (len(file.parts), file))


def common_protocol(everything: Sequence[Results]) -> dict[str, Any] | None:
    """The protocol that they share, or None if none records one. Different ones are refused."""
    ours = [results for results in everything if results.manifest]
    for results in ours[1:]:
        if changed := differences(ours[0].manifest["protocol"], results.manifest["protocol"]):
            raise RobolitError(
                f"The protocol of {ours[0].folder} (there) is not that of {results.folder} (here): "
                f"{'; '.join(changed)}. Evaluate them the same way."
            )
    return ours[0].manifest["protocol"] if ours else None


def _require_distinct_seeds(everything: Sequence[Results]) -> None:
    """Two runs of one seed on nearly the same data are not two draws, and would narrow the intervals."""
    first_with: dict[tuple[str, int], Results] = {}
    for results in everything:
        policy = results.policy
        if "seed" in policy:
            other = first_with.setdefault((policy["name"], policy["seed"]), results)
            if other.policy["id"] != policy["id"]:
                raise RobolitError(
                    f"{other.folder} and {results.folder} are both seed {policy['seed']} of {policy['name']}, "
                    "so --pool-by-name cannot count them as two. Leave one out."
                )


def _place(policy: PolicyResults, namesakes: Sequence[PolicyResults]) -> str:
    """The nearest folder that holds all of its results, unless a namesake's are there too."""
    first, *rest = (source.folder for source in policy.sources)
    home = next((x for x in (first, *first.parents) if all(folder.is_relative_to(x) for folder in rest)), None)
    shared = home is None or any(x.folder.is_relative_to(home) for other in namesakes for x in other.sources)
    return f"{first} and {len(rest)} more" if rest and shared else str(home)


def load_policies(paths: Sequence[str | Path], pool_by_name: bool = False) -> list[PolicyResults]:
    """Every result under `paths`, by policy: in the order given, and within a path the shallowest first."""
    everything = [read_results(file) for path in paths for file in _files(Path(path).expanduser())]
    if not everything:
        raise RobolitError("Name at least one results folder.")
    common_protocol(everything)
    _require_one_spelling(everything)
    if pool_by_name:
        _require_distinct_seeds(everything)
    by_family: dict[tuple[str, str], PolicyResults] = {}
    for results in everything:
        name, family = str(results.policy["name"]), "" if pool_by_name else results.policy["family"]
        by_family.setdefault((family, name), PolicyResults(name)).add(results)
    policies = list(by_family.values())
    namesakes = [[x for x in policies if x.name == one.name and x is not one] for one in policies]
    for policy, others in zip(policies, namesakes, strict=True):
        if others:
            policy.name += f" ({_place(policy, others)})"
    return policies
