"""Sets policies side by side on the episodes that they all ran."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robolit.analysis import offline_correlations, statistics
from robolit.analysis.loading import Key, PolicyResults, Record, common_protocol, load_policies
from robolit.analysis.paper import beside_the_paper
from robolit.analysis.verdict import verdict
from robolit.benchmarks import find_benchmark
from robolit.errors import RobolitError
from robolit.evaluation.contract import AXES, CLEAN
from robolit.options import listed
from robolit.registry import BENCHMARKS

type Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The figures and the results behind them. `str` gives the tables and the verdict."""

    document: dict[str, Any]  # what `--json` prints; docs/evaluation.md describes it
    policies: list[PolicyResults]

    def __str__(self) -> str:
        from robolit.analysis.tables import terminal

        return terminal(self.document)

    def save(self, path: str | Path, inspection: str | Path | None = None) -> None:
        """As .html, .png, .md, .tex or .csv. The first can show the main pictures of an inspection's report."""
        from robolit.analysis.report import save

        save(
            self.document, self.policies, Path(path).expanduser(), Path(inspection).expanduser() if inspection else None
        )


def _outcomes(policy: PolicyResults, groups: Sequence[list[Key]]) -> list[np.ndarray]:
    seeds = policy.seeds.values()
    return [np.array([[seed[key]["success"] for key in keys] for seed in seeds], dtype=float) for keys in groups]


def _row(policies: list[PolicyResults], groups: Sequence[list[Key]], paired: bool = True) -> Row:
    """`groups` holds the episodes of each axis that counts."""
    outcomes = {policy.name: _outcomes(policy, groups) for policy in policies}
    row: Row = {
        "episodes": sum(map(len, groups)),
        "success": {name: asdict(statistics.success(own)) for name, own in outcomes.items()},
    }
    (_, first), *others = outcomes.items()
    if paired and others:
        row["differences"] = {name: asdict(statistics.difference(first, own)) for name, own in others}
        for name, own in others if len(groups) == 1 else ():
            row["differences"][name]["p_value"] = statistics.p_value(first[0], own[0])
        row["difference"] = row["differences"][others[0][0]]
    return row


def _split(keys: list[Key], label: Callable[[Key], str | None]) -> dict[str, list[Key]]:
    groups = defaultdict(list)
    for key in keys:
        if (name := label(key)) is not None:
            groups[name].append(key)
    return dict(sorted(groups.items()))


def _by_axis(keys: list[Key]) -> dict[str, list[Key]]:
    groups = _split(keys, lambda key: key[1])
    return {axis: groups[axis] for axis in (CLEAN, *AXES) if axis in groups} | groups


def _shared(policies: list[PolicyResults]) -> list[Key]:
    seeds = [seed for policy in policies for seed in policy.seeds.values()]
    keys = set.intersection(*({key for key, record in seed.items() if record["success"] is not None} for seed in seeds))
    if not keys:
        names = ", ".join(policy.name for policy in policies)
        raise RobolitError(f"No (task, axis, episode) ran to its end for all of {names}, so nothing can be compared.")
    return sorted(keys)


def _by_seed(policy: PolicyResults, groups: Sequence[list[Key]]) -> dict[str, float]:
    rates = np.mean([matrix.mean(axis=1) for matrix in _outcomes(policy, groups)], axis=0)
    return dict(zip(policy.seeds, rates.tolist(), strict=True))


def _augmented(policies: list[PolicyResults]) -> list[PolicyResults]:
    """The first policy's augmented twin, and the other augmented policies, which are measured against it too."""
    for suffix in ("+strong", "+augment"):
        augmented = [policy for policy in policies if policy.name.endswith(suffix)]
        twin = [policy for policy in augmented if policy.name == policies[0].name + suffix]
        if twin and augmented[1:]:
            return twin + [other for other in augmented if other is not twin[0]]
    return []


def _offline_correlations(policies: list[PolicyResults], groups: Sequence[list[Key]]) -> dict[str, Row]:
    """Without the blind: any user can tell those apart, and they would decide the correlation."""
    seeing = [policy for policy in policies if not policy.is_blind]
    return offline_correlations.correlations(
        [(figures, _by_seed(x, groups)[seed]) for x in seeing for seed, figures in x.offline.items()]
    )


def _describe(policy: PolicyResults, shared: int, groups: Sequence[list[Key]]) -> dict[str, Any]:
    records: list[Record] = [record for seed in policy.seeds.values() for record in seed.values()]
    planned = max(source.manifest.get("selection", {}).get("planned_in_all_shards", 0) for source in policy.sources)
    return {
        "name": policy.name,
        "blind": policy.is_blind,
        "seeds": len(policy.seeds),
        "overall_by_seed": list(_by_seed(policy, groups).values()),
        "parameters": next((figures["parameters"] for figures in policy.offline.values()), None),
        "episodes": len(records),
        "errors": sum(record["success"] is None for record in records),
        "left_out": max(planned, *map(len, policy.seeds.values())) - shared,
        "seen_axes": policy.policy.get("seen_axes", []),
        "trained_render": policy.policy.get("trained_render"),
        "sources": [
            {"folder": str(source.folder), "command": source.manifest.get("command")} for source in policy.sources
        ],
    }


def _notes(document: dict[str, Any]) -> list[str]:
    protocol, policies, notes = document["protocol"] or {}, document["policies"], []
    for policy in policies:
        name = policy["name"]
        if policy["left_out"]:
            errors = f" ({policy['errors']} ended in a simulator error)" if policy["errors"] else ""
            notes.append(
                f"Partial: {policy['left_out']} episodes planned or run for {name} are left out{errors}. "
                f"Only the {document['episodes']} that every policy finished count."
            )
        if not all(source["command"] for source in policy["sources"]) and len(policies) > 1:
            notes.append(f"{name} records no protocol, so nothing shows that it was evaluated the same way.")
        if "render" in protocol and policy["trained_render"] not in (None, protocol["render"]) and not policy["blind"]:
            notes.append(
                f"{name} was trained on {policy['trained_render']} rendering and scored on {protocol['render']}."
            )
    if single := [policy["name"] for policy in policies if policy["seeds"] == 1]:
        notes.append(f"One training seed for {', '.join(single)}: the intervals leave out how much seeds differ.")
    if document["overall"]["axes"] != [CLEAN] and not any(policy["blind"] for policy in policies):
        notes.append("No blind control: a policy that ignores its cameras can look robust.")
    if protocol.get("max_steps"):
        notes.append(f"Episodes were cut at {protocol['max_steps']} steps, which is not the official protocol.")
    if protocol.get("benchmark") in BENCHMARKS.names():
        notes += find_benchmark(protocol["benchmark"]).notes(list(document["axes"]))
    return notes


def _pooling_notes(policies: list[PolicyResults]) -> list[str]:
    notes = []
    if pooled := [policy.name for policy in policies if len(policy.families) > 1]:
        notes.append(f"Pooled by name: the seeds of {', '.join(pooled)} differ in their data or options too.")
    if apart := dict.fromkeys(str(x.policy["name"]) for x in policies if x.name != str(x.policy["name"])):
        notes.append(
            f"Results named {', '.join(apart)} are kept apart, since nothing shows that only their seeds differ. "
            "If their data and options are as good as the same, pass --pool-by-name."
        )
    return notes


def compare(
    *results: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    inspection: str | Path | None = None,
    pool_by_name: bool = False,
) -> Comparison:
    """Compares policies on the episodes that they all finished. Differences are each policy minus the first.

    Args:
        *results: Results folders, or folders that hold them at any depth.
        out: A report to write: .html, .png, .md, .tex or .csv.
        inspection: A report of `robolit inspect`, whose main pictures the .html is to show.
        pool_by_name: Count results of one name as seeds of one recipe, even if their data or options differ.
    """
    paths = listed(*results)
    if inspection and Path(out or "").suffix.lower() != ".html":
        raise RobolitError("--inspection adds pictures to a web page, so it needs --out FILE.html.")
    policies = load_policies(paths, pool_by_name)
    keys = _shared(policies)
    axes = _by_axis(keys)
    counted = [axis for axis in axes if axis != CLEAN] or [CLEAN]

    rows = {axis: _row(policies, [group]) for axis, group in axes.items()}
    for policy in policies[1:]:
        tested = [row["differences"][policy.name] for row in rows.values()]
        for entry, adjusted in zip(tested, statistics.holm([entry["p_value"] for entry in tested]), strict=True):
            entry["p_adjusted"] = adjusted

    seeds = [seed for policy in policies for seed in policy.seeds.values()]

    def breakdown(*fields: str) -> dict[str, Row]:
        """Over the same axes as the overall figure."""

        def label(key: Key) -> str | None:
            values = [next((seed[key][name] for seed in seeds if name in seed[key]), None) for name in fields]
            return None if key[1] not in counted or None in values else " ".join(map(str, values))

        groups = _split(keys, label)
        return {name: _row(policies, list(_by_axis(group).values()), paired=False) for name, group in groups.items()}

    groups = [axes[axis] for axis in counted]
    document: dict[str, Any] = {
        "protocol": common_protocol([source for policy in policies for source in policy.sources]),
        "policies": [_describe(policy, len(keys), groups) for policy in policies],
        "episodes": len(keys),
        "axes": rows,
        "overall": _row(policies, groups) | {"axes": counted},
        "suites": breakdown("suite"),
        "difficulties": breakdown("difficulty"),
        "axis_difficulties": breakdown("axis", "difficulty"),
        "tasks": breakdown("task"),
    }
    shifted = counted != [CLEAN]
    if augmented := _augmented(policies):
        document["augmented"] = {"overall": _row(augmented, groups)}
        document["augmented"] |= {CLEAN: _row(augmented, [axes[CLEAN]])} if CLEAN in axes else {}
    document["paper"] = beside_the_paper(document["overall"]["success"]) if shifted else None
    document["forecasts"] = _offline_correlations(policies, groups) if shifted else {}
    document["partial"] = any(policy["left_out"] for policy in document["policies"])
    document["verdict"] = verdict(document, {policy.name: _outcomes(policy, groups) for policy in policies})
    document["notes"] = _notes(document) + _pooling_notes(policies)
    comparison = Comparison(document, policies)
    if out:
        comparison.save(out, inspection)
    return comparison
