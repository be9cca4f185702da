"""Turns measurements into Markdown, for the terminal and for docs/performance.md."""

import platform
import re
from pathlib import Path
from statistics import median

import psutil

HEADER = ["Workload", "Klamm", "Peer", "Peer is", "Times better", "Target", "CPU, Klamm", "CPU, peer"]
GROWTH_HEADER = ["Cost", "At the usual size", "At ten times", "Growth", "Kafka at ten times", "Times better"]


def render(title, comparisons, plan, *, with_targets):
    """One table, under its heading and above its method."""
    if title.startswith("Growth"):
        lines = table(GROWTH_HEADER, [growth_row(comparison) for comparison in comparisons])
    else:
        lines = table(HEADER, [row for comparison in comparisons for row in rows(comparison, with_targets)])
    contenders = [contender for comparison in comparisons for contender in comparison.samples]
    software = "; ".join(dict.fromkeys(contender.describe() for contender in contenders))
    workloads = {id(comparison.workload): comparison.workload for comparison in comparisons}.values()
    run = f"{plan.rounds} rounds of {plan.seconds:g} s unless said otherwise"
    if any(workload.warms_up for workload in workloads):
        run += f", after at least {plan.warm_up:g} s of warming" if plan.warm_up > 0 else ", with NO warming"
    lines += [
        "",
        *(method(workload, comparisons, plan) for workload in workloads),
        f"- **Run.** {run}. {hardware()} {software}; Python {platform.python_version()}.",
    ]
    return "\n".join([f"### {title}", "", *lines]) + "\n\n"


def method(workload, comparisons, plan):
    text = f"- **{workload.figures[0].title}.** {workload.method}"
    if 1 < workload.most_rounds < plan.rounds:
        text += f" It had {workload.most_rounds} rounds."
    for each in comparisons:
        if each.workload is workload and each.figure.aside:
            named = (f"{who.name} {number(middle(found, 'aside'))}" for who, found in each.samples.items())
            text += f" {'Pinned' if each.is_pinned else each.figure.aside}: {', '.join(named)}."
    return text


def title_of(figure, is_pinned):
    return f"{figure.title}{', pinned' * is_pinned} ({figure.unit})"


def rows(comparison, with_target):
    _, figure, is_pinned, samples = comparison
    (_, ours), *peers = samples.items()
    for (peer, theirs), target in zip(peers, (figure.target, figure.share_of_limit), strict=False):
        verdict = ""
        if with_target and target is not None:
            is_met = figure.advantage(middle(ours), middle(theirs)) >= target
            verdict = f"{target:g}: {'met' if is_met else 'MISSED'}"
        cpu = [f"{number(middle(side, 'cpu'))} {figure.cpu_unit}" for side in (ours, theirs)]
        yield [
            title_of(figure, is_pinned),
            spread(ours),
            spread(theirs),
            peer.name,
            ratio(figure.advantage, ours, theirs),
            verdict,
            *(cpu if figure.cpu_unit else ["", ""]),
        ]


def growth_row(comparison):
    _, figure, is_pinned, samples = comparison
    large, *kafka, usual = samples.values()
    beside_kafka = [spread(kafka[0]), ratio(figure.advantage, large, kafka[0])] if kafka else ["", ""]
    growth = ratio(figure.advantage, usual, large)
    return [title_of(figure, is_pinned), spread(usual), spread(large), growth, *beside_kafka]


def middle(samples, field="value"):
    return median(getattr(sample, field) for sample in samples)


def spread(samples):
    return bracketed(middle(samples), [sample.value for sample in samples])


def ratio(advantage, ours, theirs):
    by_round = [advantage(our.value, their.value) for our, their in zip(ours, theirs, strict=True)]
    return bracketed(advantage(middle(ours), middle(theirs)), by_round)


def bracketed(value, values):
    return number(value) + (f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else "")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(header, body):
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body)]


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{psutil.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB of "
        f"memory, {platform.system()} {platform.release().partition('-')[0]}."
    )
