"""A comparison as one picture: each shift, and under it every policy's success with its interval."""

import io
from typing import Any

from matplotlib.figure import Figure

from robolit.analysis import tables
from robolit.analysis.clips import Clip, shared_episode
from robolit.text import chart_text


def png(document: dict[str, Any], clips: dict[str, list[Clip]], colours: dict[str, str]) -> bytes:
    """The picture's file. `clips` are by axis, and `colours` by policy."""
    rows, names = tables.axis_rows(document), list(colours)
    columns = max(len(rows), 4)
    figure = Figure(figsize=(1.45 * columns, 4.2 if clips else 3), dpi=110, layout="constrained")
    frames, charts = figure.subplots(2, len(rows), squeeze=False, height_ratios=[1.3 if clips else 0.01, 2])
    for (axis, row), frame, chart in zip(rows, frames, charts, strict=True):
        frame.set_axis_off()
        counted = document["overall"]["axes"]
        frame.set_title(chart_text(f"mean of {len(counted)} shifts" if axis == "overall" else axis), fontsize=10)
        if axis in clips:
            frame.imshow((shared_episode(clips[axis]) or clips[axis])[0].first_frame)
        for position, name in enumerate(names):
            estimate, low, high = (100 * row["success"][name][part] for part in ("estimate", "low", "high"))
            chart.bar(position, estimate, color=colours[name])
            chart.vlines(position, low, high, color="#222", linewidth=1)
            chart.text(position, high + 1.5, f"{estimate:.0f}", ha="center", fontsize=8)
        chart.set(xticks=[], ylim=(0, 110), yticks=range(0, 101, 25) if chart is charts[0] else [])
        chart.spines[["top", "right"] if chart is charts[0] else ["top", "right", "left"]].set_visible(False)
    charts[0].set_ylabel("success, %, with 95% intervals", fontsize=9)
    figure.legend(charts[0].patches, map(chart_text, names), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(chart_text(tables.heading(document)), fontsize=9, color="#555")
    figure.savefig(picture := io.BytesIO(), format="png", metadata={"Software": None})
    return picture.getvalue()
