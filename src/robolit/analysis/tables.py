"""A comparison as tables: for the terminal, Markdown, LaTeX and CSV. Names are users' text, and stay text."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from robolit.evaluation.contract import CLEAN
from robolit.text import printable

PARTS = {
    "axes": "axis",
    "suites": "suite",
    "difficulties": "difficulty",
    "axis_difficulties": "axis and difficulty",
    "tasks": "task",
}
SEEN_NOTE = "* Its training imitated this kind of shift."
METHOD_NOTE = "Success in %, with 95% intervals. Differences are paired, in points; p is corrected across axes (Holm)."
PAPER_NOTE = "Reported is the paper's figure for MolmoAct2 on LIBERO-Plus: compare the orders, not the figures."
CORRELATION_NOTE = (
    "Offline figures are inspect's. Each seed counts as a policy and blind ones are left out; p is corrected across "
    "figures."
)
MANY_NOTE = "Nothing is corrected for the number of policies: among this many, one may stand out by chance."
MAX_POLICY_COLUMNS = 5  # With more policies, each gets a row.
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}"}
_LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """Cells of text, not yet escaped."""

    header: list[str]
    rows: list[list[str]]

    def turned(self) -> "Table":
        """With its rows as columns."""
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(header, rows)


def _interval(entry: dict[str, float], sign: str = "") -> str:
    estimate, low, high = (f"{100 * entry[part]:{sign}.1f}" for part in ("estimate", "low", "high"))
    return f"{estimate} ({low}, {high})"


def _p(entry: dict[str, float]) -> str:
    if "p_adjusted" not in entry:
        return ""
    return "<0.001" if entry["p_adjusted"] < 0.001 else f"{entry['p_adjusted']:.3f}"


def axis_rows(document: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each axis's label and figures and, if there are several, the overall ones."""
    return [*document["axes"].items(), *([("overall", document["overall"])] if len(document["axes"]) > 1 else [])]


def has_many(document: dict[str, Any]) -> bool:
    """Whether there are too many policies for a column each."""
    return len(document["policies"]) > MAX_POLICY_COLUMNS


def success_table(document: dict[str, Any], part: str = "axes") -> Table:
    """Each policy's success, by one of PARTS."""
    rows = [
        [label, str(row["episodes"])]
        + [
            _interval(row["success"][policy["name"]]) + "*" * (part == "axes" and label in policy["seen_axes"])
            for policy in document["policies"]
        ]
        for label, row in (axis_rows(document) if part == "axes" else document[part].items())
    ]
    table = Table([PARTS[part], "episodes", *(policy["name"] for policy in document["policies"])], rows)
    return table.turned() if part == "axes" and has_many(document) else table


def difference_table(document: dict[str, Any]) -> Table:
    """Each policy minus the first, by axis."""
    first, *others = (policy["name"] for policy in document["policies"])
    if has_many(document):
        cells = [
            [label, *(f"{_interval(x, '+')}{f' p {_p(x)}' if _p(x) else ''}" for x in row["differences"].values())]
            for label, row in axis_rows(document)
        ]
        return Table([f"minus {first}", *others], cells).turned()
    rows = [
        [label, *(cell for entry in row["differences"].values() for cell in (_interval(entry, "+"), _p(entry)))]
        for label, row in axis_rows(document)
    ]
    return Table(["axis", *(cell for name in others for cell in (f"{name} minus {first}", "p"))], rows)


def summary_tables(document: dict[str, Any]) -> list[Table]:
    """A row for each policy, where several were trained with several seeds, or stand beside the paper's."""
    policies, overall = document["policies"], document["overall"]
    if len(policies) < 2 or not (document["paper"] or any(policy["seeds"] > 1 for policy in policies)):
        return []
    clean = document["axes"].get(CLEAN) if overall["axes"] != [CLEAN] else None
    columns = {
        "parameters": {x["name"]: f"{x['parameters']:,}" for x in policies if x["parameters"]},
        CLEAN: {name: _interval(entry) for name, entry in clean["success"].items()} if clean else {},
        "overall": {name: _interval(entry) for name, entry in overall["success"].items()},
        "each seed": {x["name"]: ", ".join(f"{100 * rate:.0f}" for rate in x["overall_by_seed"]) for x in policies},
        f"minus {policies[0]['name']}": {name: _interval(x, "+") for name, x in overall["differences"].items()},
        "reported": {name: f"{100 * x:.2f}" for name, x in (document["paper"] or {}).get("reported", {}).items()},
    }
    columns = {title: column for title, column in columns.items() if column}
    rows = [[policy["name"], *(column.get(policy["name"], "") for column in columns.values())] for policy in policies]
    return [Table(["policy", *columns], rows)]


def correlation_tables(document: dict[str, Any]) -> list[Table]:
    """One table of how the offline figures go with success, or none."""
    rows = [
        [name, str(x["policies"]), f"{x['estimate']:+.2f} ({x['low']:.2f}, {x['high']:.2f})", _p(x)]
        for name, x in document["forecasts"].items()
    ]
    return [Table(["offline figure", "policies", "rank correlation with overall success", "p"], rows)] * bool(rows)


def main_tables(document: dict[str, Any]) -> list[Table]:
    """Those that every format shows."""
    differences = [difference_table(document)] if len(document["policies"]) > 1 else []
    return [*summary_tables(document), success_table(document), *differences, *correlation_tables(document)]


def breakdowns(document: dict[str, Any], but: str = "") -> list[Table]:
    """Success by suite, difficulty and task, where there are several; without the part `but`."""
    return [success_table(document, part) for part in PARTS if part not in ("axes", but) and len(document[part]) > 1]


def heading(document: dict[str, Any]) -> str:
    """One line on the benchmark and its protocol."""
    partial = " (partial)" * document["partial"]
    if not (protocol := document["protocol"]):
        return f"{document['episodes']:,} episodes{partial}"
    if "render" not in protocol:
        return f"A {protocol['benchmark']} on {protocol['robot']}: {document['episodes']:,} attempts by each{partial}"
    return (
        f"{protocol['benchmark']}: {document['episodes']:,} episodes{partial}, {protocol['render']} rendering at "
        f"{protocol['image_size']} px, {protocol['prompts']} prompts, {protocol['execute_steps']} steps a chunk"
    )


def footnotes(document: dict[str, Any]) -> list[str]:
    """The sentences under the tables: the method, and what limits the figures."""
    axes, counted = document["axes"], document["overall"]["axes"]
    overall = [f"Overall is the unweighted mean of {', '.join(counted)}."] * (len(axes) > 1)
    seen = [SEEN_NOTE] * any(axis in axes for policy in document["policies"] for axis in policy["seen_axes"])
    method = METHOD_NOTE if len(document["policies"]) > 1 else METHOD_NOTE.split(". ")[0] + "."
    extras = [note for key, note in (("paper", PAPER_NOTE), ("forecasts", CORRELATION_NOTE)) if document[key]]
    extras += [MANY_NOTE] * has_many(document)
    return [method, *overall, *seen, *extras, *document["notes"]]


def terminal(document: dict[str, Any]) -> str:
    """The comparison as plain text."""
    details = [] if has_many(document) else breakdowns(document, but="axis_difficulties")
    blocks = [printable(heading(document))]
    for table in main_tables(document) + details:
        header = [printable(cell).replace(" minus ", "\nminus ") for cell in table.header]
        blocks.append(tabulate([map(printable, row) for row in table.rows], header, disable_numparse=True))
    return "\n\n".join(blocks + ["\n".join(map(printable, x)) for x in (document["verdict"], footnotes(document))])


def markdown(document: dict[str, Any]) -> str:
    """The comparison in GitHub's Markdown."""

    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~#$])", r"\\\1", printable(text))

    blocks = [f"**{escape(heading(document))}**"]
    for table in main_tables(document) + breakdowns(document):
        header, *rows = (list(map(escape, row)) for row in (table.header, *table.rows))
        blocks.append(tabulate(rows, header, "github", disable_numparse=True))
    blocks += ["\n".join(f"- {escape(line)}" for line in lines) for lines in (document["verdict"], footnotes(document))]
    return "\n\n".join(blocks) + "\n"


def latex(document: dict[str, Any]) -> str:
    """The main tables, as one float for booktabs."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text))

    lines = ["% Needs the booktabs package.", r"\begin{table}", r"\centering"]
    for table in main_tables(document):
        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", ""]
    caption = escape(" ".join([heading(document) + ".", *footnotes(document)]))
    return "\n".join([*lines, rf"\caption{{{caption}}}", r"\end{table}", ""])


def comma_separated(document: dict[str, Any]) -> str:
    """Every figure as a fraction, with a row for each policy on each axis, suite, difficulty and task."""

    def as_text(name: str) -> str:
        """A spreadsheet would run it as a formula."""
        return "'" * printable(name).lstrip().startswith(("=", "+", "-", "@")) + printable(name)

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    paired = ("estimate", "low", "high", "p_value", "p_adjusted")
    text.write("by,name,policy,episodes,partial,success,low,high,")
    text.write("difference,difference_low,difference_high,p_value,p_adjusted\n")
    parts = {title: document[part] for part, title in PARTS.items()} | {"overall": {"overall": document["overall"]}}
    for by, rows in parts.items():
        for name, row in rows.items():
            for policy, rate in row["success"].items():
                difference = row.get("differences", {}).get(policy, {})
                labels = [by, as_text(name), as_text(policy), row["episodes"], document["partial"]]
                writer.writerow([*labels, *rate.values(), *map(difference.get, paired)])
    return text.getvalue()
