"""Turns measurements into Markdown, for the terminal and for docs/performance.md."""

import platform
import re
from pathlib import Path
from statistics import median

import psutil

BEGIN, END = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"


def render(group, comparisons, plan, *, with_targets):
    """One table, under its heading and above its method."""
    header = ["Workload", "Klamm", "Peer", "Peer is", "Times better", "Target", "CPU, Klamm", "CPU, peer"]
    rows = [row(comparison, with_targets) for comparison in comparisons]
    warm_up = f"warmed for at least {plan.warm_up:g} s" if plan.warm_up > 0 else "NOT warmed"
    contenders = [contender for comparison in comparisons for contender in comparison.contenders]
    software = "; ".join(dict.fromkeys(contender.describe() for contender in contenders))
    lines = [
        f"### {group}",
        "",
        *table(header, rows),
        "",
        f"Medians of {plan.rounds} alternating rounds of {plan.seconds:g} s, with the lowest and "
        f"the highest in brackets. The JVM was {warm_up}.",
        "",
        *(method(comparison, plan) for comparison in comparisons),
        f"- **Hardware.** {hardware()}",
        f"- **Software.** {software}; Python {platform.python_version()}.",
    ]
    return "\n".join(lines) + "\n\n"


def method(comparison, plan):
    workload, contenders, *sides = comparison
    text = f"- **{workload.title}.** {workload.method}"
    if len(comparison.ours) < plan.rounds:
        text += f" It had {len(comparison.ours)} rounds."
    if workload.aside:
        medians = (figure(median(sample.aside for sample in side)) for side in sides)
        named = (f"{each.name} {value}" for each, value in zip(contenders, medians, strict=True))
        text += f" {workload.aside}: {', '.join(named)}."
    return text


def row(comparison, with_target):
    workload, (_, peer), *sides = comparison
    ours, theirs = ([sample.value for sample in side] for side in sides)
    advantage = workload.advantage(median(ours), median(theirs))
    by_round = list(map(workload.advantage, ours, theirs))
    verdict = ""
    if with_target and workload.target is not None:
        verdict = f"{workload.target:g}: {'met' if advantage >= workload.target else 'MISSED'}"
    return [
        f"{workload.title}, {workload.unit}",
        *(
            f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"
            for values in (ours, theirs)
        ),
        peer.name,
        f"{advantage:.2f} ({min(by_round):.2f} to {max(by_round):.2f})",
        verdict,
        *(f"{figure(median(sample.cpu for sample in side))} {workload.cpu_unit}" for side in sides),
    ]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (header, rule, *rows)]


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{psutil.cpu_count()} cores of {model[1] if model else platform.machine()}, shared with the load "
        f"generator; {memory:.0f} GiB of memory; {platform.system()} {platform.release().partition('-')[0]}."
    )


def publish(tables, order, page):
    """Replace the tables that were measured, and keep the others."""
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    old, after = rest.split(END)
    tables = {match[1]: match[0] for match in re.finditer(r"(?s)### (.*?)\n.*?(?=### |\Z)", old)} | tables
    text = "".join(tables[group] for group in order if group in tables)
    page.write_text(before + BEGIN + text + END + after, encoding="utf-8")
