"""The tables of docs/results.md: success unshifted, over the six physical shifts, and on each axis.

    python bench/robustness_table.py bench/results/tabletop/lit-robust+strong bench/results/tabletop/blind ...

Each folder holds one policy's seeds. Differences are from the first. `robolit compare` has the same statistics, but
counts language among the shifts.
"""

import sys
from dataclasses import replace

from robolit.analysis.comparison import _by_axis, _by_seed, _row, _shared
from robolit.analysis.loading import load_policies
from robolit.evaluation.contract import AXES, CLEAN

policies = [replace(load_policies([folder], pool_by_name=True)[0], name=folder) for folder in sys.argv[1:]]
axes = _by_axis(_shared(policies))
physical = [axes[axis] for axis in AXES if axis != "language"]
rows = {axis: _row(policies, [group]) for axis, group in axes.items()} | {"six": _row(policies, physical)}


def interval(figure: dict[str, float], sign: str = "") -> str:
    return "{:{sign}.1f} ({:{sign}.0f}, {:{sign}.0f})".format(
        *(100 * figure[x] for x in ("estimate", "low", "high")), sign=sign
    )


print("| policy | unshifted | mean of six shifts | each seed | minus the first | language |\n" + "|---" * 6 + "|")
for policy in policies:
    clean, six, language = (interval(rows[name]["success"][policy.name]) for name in (CLEAN, "six", "language"))
    seeds = ", ".join(f"{100 * rate:.0f}" for rate in _by_seed(policy, physical).values())
    gap = "" if policy is policies[0] else interval(rows["six"]["differences"][policy.name], "+")
    print(f"| {policy.name} | {clean} | {six} | {seeds} | {gap} | {language} |")

print(f"\n| policy | {' | '.join(AXES[:-1])} |\n" + "|---" * len(AXES) + "|")
for policy in policies:
    seen = policy.policy.get("seen_axes", [])
    cells = (f"{100 * rows[x]['success'][policy.name]['estimate']:.0f}" + r"\*" * (x in seen) for x in AXES[:-1])
    print(f"| {policy.name} | {' | '.join(cells)} |")
