"""Saves a comparison. The HTML report is one file, with its plots, frames and videos inside it."""

import base64
import io
import re
from collections.abc import Callable
from functools import partial
from html import unescape
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from robolit.analysis import clips, tables
from robolit.analysis.loading import PolicyResults
from robolit.errors import RobolitError, unknown
from robolit.storage import atomic

# Okabe and Ito's colours and then Tol's, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255", "#000000")
BLIND_COLOUR = "#666666"
MEDIA = r'"(data:(?:image/png|image/jpeg|video/mp4);base64,[\w+/=]+)"'
HEADLINE = re.compile(rf'<(img|video) data-headline="([^"]*)" src={MEDIA}(?: poster={MEDIA})?')


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg_url(frame: np.ndarray) -> str:
    Image.fromarray(frame).save(jpeg := io.BytesIO(), "JPEG", quality=92)
    return _data_url("image/jpeg", jpeg.getvalue())


def _colours(document: dict[str, Any]) -> dict[str, str]:
    palette = cycle(COLOURS)
    return {policy["name"]: BLIND_COLOUR if policy["blind"] else next(palette) for policy in document["policies"]}


def render(template: str, **values: Any) -> str:
    """Fills one of this package's Jinja templates, escaping every value."""
    environment = Environment(loader=PackageLoader("robolit.analysis", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters.update(jpeg=_jpeg_url, mp4=partial(_data_url, "video/mp4"), examples=clips.examples)
    environment.filters.update(png=partial(_data_url, "image/png"))
    return environment.get_template(template).render(**values)


def _headlines(inspection: Path) -> list[tuple[str, ...]]:
    """Only pictures and their captions are taken from the page, so that it can bring no markup with it."""
    if not (found := HEADLINE.findall(inspection.read_text(encoding="utf-8", errors="replace"))):
        raise RobolitError(f"{inspection} has no attention map or goal video. Name the --out of `robolit inspect`.")
    return [(tag, unescape(caption), *sources) for tag, caption, *sources in found]


def html(document: dict[str, Any], policies: list[PolicyResults], inspection: Path | None = None) -> str:
    """The report as one page. `inspection` is a page of `robolit inspect`, whose main pictures it takes."""
    filmed = clips.clips_by_axis(policies, list(document["axes"]))
    shared = {axis: clips.shared_episode(found) for axis, found in filmed.items()}
    return render(
        "report.html.jinja",
        headlines=_headlines(inspection) if inspection else [],
        document=document,
        tables=tables,
        colours=_colours(document),
        blind=[policy["name"] for policy in document["policies"] if policy["blind"]],
        rows=tables.axis_rows(document),
        clips=filmed,
        side_by_side={axis: (clips.side_by_side(row), row) for axis, row in shared.items() if len(row) > 1},
    )


def png(document: dict[str, Any], policies: list[PolicyResults]) -> bytes:
    """The comparison as a PNG file."""
    from robolit.analysis import picture

    return picture.png(document, clips.clips_by_axis(policies, list(document["axes"])), _colours(document))


def save(document: dict[str, Any], policies: list[PolicyResults], path: Path, inspection: Path | None = None) -> None:
    """Writes the report whole or not at all, in the format that the path's suffix names."""
    formats: dict[str, Callable[[dict[str, Any]], str | bytes]] = {
        ".html": lambda document: html(document, policies, inspection),
        ".png": lambda document: png(document, policies),
        ".md": tables.markdown,
        ".tex": tables.latex,
        ".csv": tables.comma_separated,
    }
    if path.suffix.lower() not in formats:
        raise unknown("kind of report", path.suffix, formats)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        content = formats[path.suffix.lower()](document)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
