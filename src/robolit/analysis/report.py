"""Saves a comparison. The HTML report is one file, with its plots, frames and videos inside it."""

import base64
import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from robolit.analysis import tables
from robolit.analysis.loading import Contender
from robolit.benchmarks.results import VIDEOS
from robolit.errors import unknown
from robolit.storage import atomic

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLIND_COLOUR = "#666666"


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _clip(path: Path) -> dict[str, str] | None:
    import av

    try:
        with av.open(str(path), format="mp4") as container:
            first = next(container.decode(video=0)).to_image()
    except (av.FFmpegError, OSError, StopIteration):  # Published results come without their videos.
        return None
    poster = io.BytesIO()
    first.save(poster, "JPEG", quality=92)
    return {"video": _data_url("video/mp4", path.read_bytes()), "frame": _data_url("image/jpeg", poster.getvalue())}


def _clips(contenders: list[Contender], axes: list[str]) -> dict[str, list[dict[str, Any]]]:
    """By axis: of each policy, two successes and two failures at most."""
    clips = defaultdict(list)
    for contender in contenders:
        taken: dict[tuple[str, bool], int] = defaultdict(int)
        for source in contender.sources:
            for (_, axis, _), record in source.records.items():
                # Only from the folder's own videos: a stranger's results must not pull other files into a report.
                path = (source.folder / str(record.get("video", ""))).resolve()
                if path.parent != source.folder.resolve() / VIDEOS or taken[axis, record["success"]] == 2:
                    continue
                if clip := _clip(path):
                    taken[axis, record["success"]] += 1
                    level = str(record.get("difficulty") or "")
                    clips[axis].append(clip | {"policy": contender.name, "record": record, "level": level})
    return {axis: clips[axis] for axis in axes if axis in clips}


def html(document: dict[str, Any], contenders: list[Contender]) -> str:
    sighted = [policy["name"] for policy in document["policies"] if not policy["blind"]]
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(sighted)}
    environment = Environment(loader=PackageLoader("robolit.analysis", "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html.jinja").render(
        document=document,
        tables=tables,
        colours={policy["name"]: colours.get(policy["name"], BLIND_COLOUR) for policy in document["policies"]},
        blind=[policy["name"] for policy in document["policies"] if policy["blind"]],
        rows=tables.axis_rows(document),
        clips=_clips(contenders, list(document["axes"])),
    )


def save(document: dict[str, Any], contenders: list[Contender], path: Path) -> None:
    formats = {
        ".html": lambda document: html(document, contenders),
        ".md": tables.markdown,
        ".tex": tables.latex,
        ".csv": tables.comma_separated,
    }
    if path.suffix.lower() not in formats:
        raise unknown("kind of report", path.suffix, formats)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        draft.write_text(formats[path.suffix.lower()](document), encoding="utf-8")
