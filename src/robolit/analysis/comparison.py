"""Sets policies side by side on the episodes that they all ran."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robolit.analysis import offline_correlations, statistics
from robolit.analysis.loading import Key, PolicyResults, Record, common_protocol, load_contenders
from robolit.analysis.paper import beside_the_paper
from robolit.analysis.verdict import verdict
from robolit.errors import RobolitError
from robolit.evaluation.contract import AXES, CLEAN
from robolit.options import listed

type Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    document: dict[str, Any]  # what `--json` prints; docs/evaluation.md describes it
    contenders: list[PolicyResults]

    def __str__(self) -> str:
        from robolit.analysis.tables import terminal

        return terminal(self.document)

    def save(self, path: str | Path, inspection: str | Path | None = None) -> None:
        """As .html, .png, .md, .tex or .csv. The first can show the main pictures of an inspection's report."""
        from robolit.analysis.report import save

        save(
            self.document,
            self.contenders,
            Path(path).expanduser(),
            Path(inspection).expanduser() if inspection else None,
        )


def _outcomes(contender: PolicyResults, groups: Sequence[list[Key]]) -> list[np.ndarray]:
    seeds = contender.seeds.values()
    return [np.array([[seed[key]["success"] for key in keys] for seed in seeds], dtype=float) for keys in groups]


def _row(contenders: list[PolicyResults], groups: Sequence[list[Key]], paired: bool = True) -> Row:
    """`groups` holds the episodes of each axis that counts."""
    outcomes = {contender.name: _outcomes(contender, groups) for contender in contenders}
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


def _shared(contenders: list[PolicyResults]) -> list[Key]:
    seeds = [seed for contender in contenders for seed in contender.seeds.values()]
    keys = set.intersection(*({key for key, record in seed.items() if record["success"] is not None} for seed in seeds))
    if not keys:
        names = ", ".join(contender.name for contender in contenders)
        raise RobolitError(f"No (task, axis, episode) ran to its end for all of {names}, so nothing can be compared.")
    return sorted(keys)


def _by_seed(contender: PolicyResults, groups: Sequence[list[Key]]) -> dict[str, float]:
    rates = np.mean([matrix.mean(axis=1) for matrix in _outcomes(contender, groups)], axis=0)
    return dict(zip(contender.seeds, rates.tolist(), strict=True))


def _augmented(contenders: list[PolicyResults]) -> list[PolicyResults]:
    """The first policy's augmented twin, and the other augmented policies, which are measured against it too."""
    augmented = [contender for contender in contenders if contender.name.endswith("+augment")]
    twin = [contender for contender in augmented if contender.name == f"{contenders[0].name}+augment"]
    return twin + [other for other in augmented if other is not twin[0]] if twin and augmented[1:] else []


def _forecasts(contenders: list[PolicyResults], groups: Sequence[list[Key]]) -> dict[str, Row]:
    """Without the blind: any user can tell those apart, and they would decide the correlation."""
    seeing = [contender for contender in contenders if not contender.is_blind]
    return offline_correlations.correlations(
        [(figures, _by_seed(x, groups)[seed]) for x in seeing for seed, figures in x.offline.items()]
    )


def _describe(contender: PolicyResults, shared: int, groups: Sequence[list[Key]]) -> dict[str, Any]:
    records: list[Record] = [record for seed in contender.seeds.values() for record in seed.values()]
    planned = max(source.manifest.get("selection", {}).get("planned_in_all_shards", 0) for source in contender.sources)
    return {
        "name": contender.name,
        "blind": contender.is_blind,
        "seeds": len(contender.seeds),
        "overall_by_seed": list(_by_seed(contender, groups).values()),
        "parameters": next((figures["parameters"] for figures in contender.offline.values()), None),
        "episodes": len(records),
        "errors": sum(record["success"] is None for record in records),
        "left_out": max(planned, *map(len, contender.seeds.values())) - shared,
        "seen_axes": contender.policy.get("seen_axes", []),
        "trained_render": contender.policy.get("trained_render"),
        "sources": [
            {"folder": str(source.folder), "command": source.manifest.get("command")} for source in contender.sources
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
    if protocol.get("benchmark") == "libero-shifts":
        notes.append("These are robolit's own shifts, not LIBERO-Plus.")
    if protocol.get("benchmark") == "libero-plus" and len(document["axes"]) < len(AXES):
        notes.append(f"Only {len(document['axes'])} of LIBERO-Plus's {len(AXES)} axes: this is not its overall score.")
    return notes


def _pooling_notes(contenders: list[PolicyResults]) -> list[str]:
    notes = []
    if pooled := [contender.name for contender in contenders if len(contender.families) > 1]:
        notes.append(f"Pooled by name: the seeds of {', '.join(pooled)} differ in their data or options too.")
    if apart := dict.fromkeys(str(x.policy["name"]) for x in contenders if x.name != str(x.policy["name"])):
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
    """Compares results folders, or folders of them. Differences are each policy minus the first.

    With `pool_by_name`, results of one name are seeds of one recipe, even if their data or options differ.
    """
    paths = listed(*results)
    if inspection and Path(out or "").suffix.lower() != ".html":
        raise RobolitError("--inspection adds pictures to a web page, so it needs --out FILE.html.")
    contenders = load_contenders(paths, pool_by_name)
    keys = _shared(contenders)
    axes = _by_axis(keys)
    counted = [axis for axis in axes if axis != CLEAN] or [CLEAN]

    rows = {axis: _row(contenders, [group]) for axis, group in axes.items()}
    for contender in contenders[1:]:
        tested = [row["differences"][contender.name] for row in rows.values()]
        for entry, adjusted in zip(tested, statistics.holm([entry["p_value"] for entry in tested]), strict=True):
            entry["p_adjusted"] = adjusted

    seeds = [seed for contender in contenders for seed in contender.seeds.values()]

    def breakdown(*fields: str) -> dict[str, Row]:
        """Over the same axes as the overall figure."""

        def label(key: Key) -> str | None:
            values = [next((seed[key][name] for seed in seeds if name in seed[key]), None) for name in fields]
            return None if key[1] not in counted or None in values else " ".join(map(str, values))

        groups = _split(keys, label)
        return {name: _row(contenders, list(_by_axis(group).values()), paired=False) for name, group in groups.items()}

    groups = [axes[axis] for axis in counted]
    document: dict[str, Any] = {
        "protocol": common_protocol([source for contender in contenders for source in contender.sources]),
        "policies": [_describe(contender, len(keys), groups) for contender in contenders],
        "episodes": len(keys),
        "axes": rows,
        "overall": _row(contenders, groups) | {"axes": counted},
        "suites": breakdown("suite"),
        "difficulties": breakdown("difficulty"),
        "axis_difficulties": breakdown("axis", "difficulty"),
        "tasks": breakdown("task"),
    }
    shifted = counted != [CLEAN]
    if augmented := _augmented(contenders):
        document["augmented"] = {"overall": _row(augmented, groups)}
        document["augmented"] |= {CLEAN: _row(augmented, [axes[CLEAN]])} if CLEAN in axes else {}
    document["paper"] = beside_the_paper(document["overall"]["success"]) if shifted else None
    document["forecasts"] = _forecasts(contenders, groups) if shifted else {}
    document["partial"] = any(policy["left_out"] for policy in document["policies"])
    document["verdict"] = verdict(document, {contender.name: _outcomes(contender, groups) for contender in contenders})
    document["notes"] = _notes(document) + _pooling_notes(contenders)
    comparison = Comparison(document, contenders)
    if out:
        comparison.save(out, inspection)
    return comparison
