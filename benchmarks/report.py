"""Turns measurements into Markdown, for the terminal and for docs/performance.md."""

import platform
import re
from pathlib import Path
from statistics import median

import psutil

BEGIN, END = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"


def render(comparisons, contenders, plan, *, with_targets):
    names = [contender.name for contender in contenders]
    header = ["Workload", *names, "Times better", "Target", *(f"CPU, {name}" for name in names)]
    rows = [row(comparison, with_targets) for comparison in comparisons]
    warm_up = f"warmed for at least {plan.warm_up:g} s" if plan.warm_up > 0 else "NOT warmed"
    software = "; ".join(dict.fromkeys(contender.describe() for contender in contenders))
    lines = [
        *table(header, rows),
        "",
        f"Medians of {plan.rounds} alternating rounds of {plan.seconds:g} s, with the lowest and "
        f"the highest in brackets. The JVM was {warm_up}.",
        "",
        f"- **Hardware.** {hardware()}",
        f"- **Software.** {software}; Python {platform.python_version()}.",
        *(f"- **{each.workload.title}.** {each.workload.method}" for each in comparisons),
    ]
    return "\n".join(lines) + "\n"


def row(comparison, with_target):
    workload, *sides = comparison
    ours, theirs = ([sample.value for sample in side] for side in sides)
    advantage = workload.advantage(median(ours), median(theirs))
    by_round = list(map(workload.advantage, ours, theirs))
    verdict = f"{workload.target:g}: {'met' if advantage >= workload.target else 'MISSED'}"
    return [
        f"{workload.title}, {workload.unit}",
        *(
            f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"
            for values in (ours, theirs)
        ),
        f"{advantage:.2f} ({min(by_round):.2f} to {max(by_round):.2f})",
        verdict if with_target else "",
        *(f"{figure(median(sample.cpu for sample in side))} {workload.cpu_unit}" for side in sides),
    ]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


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


def publish(text, page):
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _old, after = rest.split(END)
    page.write_text(before + BEGIN + text + END + after, encoding="utf-8")
