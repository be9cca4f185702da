"""Puts a table into docs/performance.md, and draws the chart and the README's headlines from that page."""

import re

from benchmarks import chart, report
from benchmarks.workloads import TABLES, WORKLOADS

BEGIN, END = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"
HEADLINE_COLUMNS = ["Workload", "Klamm", "Peer", "Peer is", "Times better", "Target"]


def publish(title, text, repository):
    """The other tables stay as they are."""
    page = repository / "docs" / "performance.md"
    _, old, _ = _split(page)
    tables = {match[1]: match[0] for match in re.finditer(r"(?s)### (.*?)\n.*?(?=### |\Z)", old)}
    tables[title] = text
    figures = "".join(tables[each] for each in TABLES if each in tables)
    _rewrite(page, figures)

    rows = read_rows(figures)
    page.with_suffix(".svg").write_text(chart.draw([row for row in rows if row["Target"]]), encoding="utf-8")
    _rewrite(repository / "README.md", headlines(rows))


def read_rows(figures):
    lines = [re.split(r" *\| *", line)[1:-1] for line in figures.splitlines() if line.startswith("| ")]
    return [
        dict(zip(report.HEADER, cells, strict=True))
        for cells in lines
        if len(cells) == len(report.HEADER) and cells[0].strip("-") not in (report.HEADER[0], "")
    ]


def headlines(rows):
    figures = [figure for workload in WORKLOADS.values() for figure in workload.figures]
    titles = [report.title_of(figure, False) for figure in figures if figure.is_headline]
    body = [
        [re.sub(r" \([\d.,]+ to [\d.,]+\)", "", row[column]) for column in HEADLINE_COLUMNS]
        for row in rows
        if row["Workload"] in titles and row["Peer is"] != "the limit"
    ]
    return "\n".join(report.table(HEADLINE_COLUMNS, body)) + "\n"


def _split(path):
    before, rest = path.read_text(encoding="utf-8").split(BEGIN)
    return before, *rest.split(END)


def _rewrite(path, generated):
    before, _, after = _split(path)
    path.write_text(before + BEGIN + generated + END + after, encoding="utf-8")
