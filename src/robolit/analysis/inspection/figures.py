"""The pictures of an inspection."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from robolit.analysis.inspection.edit_names import INSTRUCTION
from robolit.analysis.inspection.offline import Film, Measured
from robolit.analysis.inspection.playback import Playback
from robolit.evaluation.contract import CLEAN
from robolit.evaluation.results import encode_video
from robolit.text import chart_text

POSE, GOAL, DECODED = "#ffffff", "#56b4e9", "#ff00ff"
FILM_SIZE = 392
MAX_CHANNELS = 24  # that are plotted


def _png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def attention_maps(runs: dict[str, Measured]) -> bytes | None:
    """A picture with a row for each run and camera, and a column for each edit; or None if no run has a map."""
    rows = [(name, camera) for name, run in runs.items() for camera in run.looks.get(CLEAN, ())]
    if not rows:
        return None
    columns = list(dict.fromkeys(edit for run in runs.values() for edit in run.looks))
    figure = Figure((1.25 * len(columns) + 0.5, 1.25 * len(rows) + 0.3), layout="constrained")
    for (name, camera), cells in zip(rows, figure.subplots(len(rows), len(columns), squeeze=False), strict=True):
        cells[0].set_ylabel(chart_text(f"{name[-16:]}: {camera[-10:]}").replace(": ", "\n"), fontsize=10)
        for edit, cell in zip(columns, cells, strict=True):
            cell.set(xticks=[], yticks=[], title=chart_text(edit[:14]) if (name, camera) == rows[0] else "")
            frame, weights = runs[name].looks.get(edit, {}).get(camera, (None, None))
            if frame is not None:
                cell.imshow(frame.permute(1, 2, 0), extent=(0, 1, 0, 1))
            if weights is not None and weights.max() > 0:
                heat = (weights / weights.max()).numpy()
                cell.imshow(heat, "cool", alpha=0.85 * heat, vmin=0, extent=(0, 1, 0, 1), interpolation="bilinear")
    return _png(figure)


def goal_video(film: Film, camera: str, project: Any) -> tuple[bytes, np.ndarray]:
    """The video and one frame of it. `project` takes points in metres to shares of the frame's width and height."""
    points = np.stack([x[:, :3] for x in (film.poses, film.goals, film.decoded)], axis=1)
    places, frames = FILM_SIZE * project(points.reshape(-1, 3)).reshape(-1, 3, 2), []
    for frame, (pose, goal, decoded) in zip(film.frames[camera], places, strict=True):
        image = Image.fromarray(frame.permute(1, 2, 0).numpy()).resize((FILM_SIZE, FILM_SIZE), Image.Resampling.BICUBIC)
        pen = ImageDraw.Draw(image)
        pen.line([tuple(pose), tuple(decoded)], POSE, 2)
        pen.circle(tuple(goal), 11, outline=GOAL, width=4)
        pen.circle(tuple(decoded), 6, fill=DECODED)
        frames += [np.asarray(image)] * 2
    return encode_video(frames), frames[len(frames) // 8]


def goal_path(film: Film) -> bytes:
    """In the goal's first three channels, unless some are named x, y and z."""
    named = [film.names.index(axis) for axis in "xyz" if axis in film.names]
    shown = named if len(named) == 3 else [min(index, len(film.names) - 1) for index in range(3)]
    figure = Figure((5, 4.4))
    axes = figure.add_subplot(projection="3d")
    axes.plot(*film.goals[:, shown].T, "o-", color=GOAL, label="true goal", markersize=4)
    axes.plot(*film.decoded[:, shown].T, ".-", color=DECODED, label="decoded goal")
    axes.set(**{f"{axis}label": chart_text(film.names[index]) for axis, index in zip("xyz", shown, strict=True)})
    axes.locator_params(nbins=4)
    axes.legend()
    return _png(figure)


def paths(runs: dict[str, list[dict[str, Any]]]) -> bytes:
    """From above: a row for each run, a column for each scene."""
    scenes = sorted({rollout["scene"] for rollouts in runs.values() for rollout in rollouts})
    figure = Figure((3.2 * len(scenes) + 1.9, 3 * len(runs)), layout="constrained")
    grid = figure.subplots(len(runs), len(scenes), squeeze=False, sharex="col", sharey="col")
    styles = {CLEAN: ("#000000", 2.5, "unedited"), INSTRUCTION: ("#d55e00", 2, "another instruction")}
    lines = {}
    for cells, (name, rollouts) in zip(grid, runs.items(), strict=True):
        for rollout in rollouts:
            colour, width, label = styles.get(rollout["edit"], ("#56b4e9", 1, "an edit of the images"))
            cell, (x, y, _) = cells[scenes.index(rollout["scene"])], np.transpose(rollout["path"])
            (lines[label],) = cell.plot(y, -x, color=colour, linewidth=width, zorder=width)
            cell.plot(y[-1], -x[-1], {True: "o", False: "x", None: "."}[rollout["success"]], color=colour, zorder=3)
            cell.set(title=chart_text(f"{name[-24:]}, scene {rollout['scene'] + 1}"), xlabel="y, m", ylabel="-x, m")
    figure.legend(lines.values(), lines, loc="outside right upper")
    return _png(figure)


def actions(runs: dict[str, Playback], colours: dict[str, str]) -> bytes:
    """A plot for each channel that moves, of the recorded actions and of every run's."""
    first = next(iter(runs.values()))
    names, seconds = first.names[:MAX_CHANNELS], np.arange(len(first.recorded)) / first.fps
    rows = -(-len(names) // 3)
    figure = Figure((10, 2.2 * rows + 0.6), layout="constrained")
    for column, name in enumerate(names):
        cell = figure.add_subplot(rows, 3, column + 1, title=chart_text(name[-28:]), xlabel="seconds")
        cell.plot(seconds, first.recorded[:, column], color="#000000", linewidth=2, label="recorded")
        for run, found in runs.items():
            cell.plot(seconds, found.commanded[:, column], color=colours[run], linewidth=1.2, label=chart_text(run))
    figure.legend(*cell.get_legend_handles_labels(), loc="outside upper center", ncols=len(runs) + 1)
    return _png(figure)


def curves(runs: dict[str, Measured], colours: dict[str, str]) -> bytes | None:
    """A picture of the action loss and the pose loss over both stages; or None if no run has its metrics."""
    figure, drawn = Figure((10, 3.4), layout="constrained"), False
    for axes, keys in zip(figure.subplots(1, 2), (("action_loss",) * 2, ("pose_loss", "pose_error")), strict=True):
        for name, run in runs.items():
            for stage in (1, 2):
                for part, key, style in zip(
                    ("train", "held_out"), keys, ("--" if stage == 1 else "-", "o"), strict=True
                ):
                    points = [
                        (x["step"], x[part][key]) for x in run.curves if x["stage"] == stage and key in x.get(part, {})
                    ]
                    if points:
                        label = chart_text(f" {name}" + ", Stage 1" * (stage == 1)) if part == "train" else None
                        drawn = axes.plot(
                            *zip(*points, strict=True), style, color=colours[name], label=label, markersize=4
                        )
        axes.set(xlabel="step", ylabel=keys[0].replace("_", " "), yscale="log")
        if axes.lines:
            axes.legend()
        else:
            axes.set_visible(False)
    return _png(figure) if drawn else None
