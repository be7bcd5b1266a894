"""An inspection's findings: as JSON, as a short verdict, and as one HTML file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from robolit.analysis import report
from robolit.analysis.inspection import figures
from robolit.analysis.inspection.edit_names import INSTRUCTION, is_harmless
from robolit.analysis.inspection.offline import Film, Measured
from robolit.analysis.tables import Table
from robolit.evaluation.contract import CLEAN
from robolit.storage import atomic, write_json
from robolit.text import printable


def _tally(rollouts: list[dict[str, Any]], wanted: Callable[[str], bool]) -> str:
    judged = [x["success"] for x in rollouts if wanted(x["edit"]) and x["success"] is not None]
    return f"{sum(judged)} of {len(judged)}" if judged else "not judged"


def _verdict(run: Measured) -> list[str]:
    lines, changes = list(map(str, run.checks)), run.figures["chunk_change"]
    if held_out := run.figures["held_out"]:
        lines.append(f"Its held-out action loss is {held_out['action_loss']:.4f}.")
    if harmless := {name: change for name, change in changes.items() if is_harmless(name)}:
        worst = max(harmless, key=harmless.__getitem__)
        mean, most = fmean(harmless.values()), f"{worst}: {harmless[worst]:.2f}"
        lines.append(f"Edits that should not matter change its chunk by {mean:.2f} on average, and most for {most}.")
    if INSTRUCTION in changes:
        lines.append(f"Another instruction changes it by {changes[INSTRUCTION]:.2f}.")
    if cameras := run.figures.get("camera_dependence"):
        shown = ", ".join(f"{name} {cameras[name]:.2f}" for name in sorted(cameras, key=cameras.get, reverse=True))
        lines.append(f"When one camera shows another moment, its chunk changes by: {shown}.")
    if (jitter := run.figures.get("jitter")) and jitter["demonstrations"]:
        ratio = jitter["policy"] / jitter["demonstrations"]
        lines.append(f"Along one recorded episode, its actions jitter {ratio:.1f} times as much as the demonstrator's.")
    if errors := run.figures["goal_error"].values():
        better = sum(error["decoded"] < error["copied"] for error in errors)
        lines.append(f"Its decoded goal beats copying the state in {better} of {len(errors)} dimensions.")
    if rollouts := run.figures.get("rollouts"):
        lines.append(
            f"Successes in the simulator: unedited {_tally(rollouts, CLEAN.__eq__)}, edited "
            f"{_tally(rollouts, is_harmless)}, on a newly named goal {_tally(rollouts, INSTRUCTION.__eq__)}."
        )
    return lines


@dataclass(frozen=True)
class Inspection:
    """What `robolit.inspect` found, by run. As text, it is the verdict."""

    runs: dict[str, Measured]
    notes: list[str]
    simulator: str | None

    @property
    def document(self) -> dict[str, Any]:
        """The figures, as `--json` prints them."""
        return {"runs": {name: run.figures for name, run in self.runs.items()}, "notes": self.notes}

    def __str__(self) -> str:
        lines = [line for name, run in self.runs.items() for line in (name, *(f"  {x}" for x in _verdict(run)))]
        return "\n".join(map(printable, [*lines, "", *self.notes]))

    def _edit_table(self) -> Table:
        columns = {}
        for name, run in self.runs.items():
            for title, key in (("chunk", "chunk_change"), ("error", "chunk_error"), ("attention", "attention_shift")):
                columns[f"{name}: {title}"] = {edit: f"{value:.2f}" for edit, value in run.figures[key].items()}
            rollouts = run.figures.get("rollouts", [])
            columns[f"{name}: success"] = {x["edit"]: _tally(rollouts, x["edit"].__eq__) for x in rollouts}
        columns = {title: column for title, column in columns.items() if column}
        names = sorted(dict.fromkeys(edit for x in columns.values() for edit in x), key=lambda edit: edit != CLEAN)
        return Table(["edit", *columns], [[edit, *(x.get(edit, "") for x in columns.values())] for edit in names])

    def _goal_picture(self, film: Film) -> dict[str, Any]:
        if self.simulator == "tabletop" and "front" in film.frames and film.names[:3] == ["x", "y", "z"]:
            from robolit.benchmarks.tabletop.simulation import in_front_camera

            return dict(zip(("video", "poster"), figures.goal_video(film, "front", in_front_camera), strict=True))
        return {"path": figures.goal_path(film)}

    def html(self) -> str:
        """The report, as one page that holds its own pictures."""

        def errors(run: Measured) -> Table:
            rows = [[name, *(f"{x:.3g}" for x in error.values())] for name, error in run.figures["goal_error"].items()]
            return Table(["mean error", "decoded goal", "copying the state"], rows)

        rollouts = {name: run.figures["rollouts"] for name, run in self.runs.items() if run.figures.get("rollouts")}
        played = {name: run.playback for name, run in self.runs.items() if run.playback}
        colours = dict(zip(self.runs, report.COLOURS, strict=False))
        return report.render(
            "inspection/inspection.html.jinja",
            verdicts={name: _verdict(run) for name, run in self.runs.items()},
            notes=self.notes,
            attention=figures.attention_maps(self.runs),
            edits=self._edit_table(),
            paths=figures.paths(rollouts) if rollouts else None,
            goals={name: (errors(run), self._goal_picture(run.film)) for name, run in self.runs.items() if run.film},
            curves=figures.curves(self.runs, colours),
            actions=figures.actions(played, colours) if played else None,
        )

    def save(self, path: Path) -> None:
        """Writes the report or, to a .json file, its figures."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".json":
            return write_json(path, self.document)
        with atomic(path) as draft:
            draft.write_text(self.html(), encoding="utf-8")
