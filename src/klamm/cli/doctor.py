"""`klamm doctor`: prints what is wrong with a cluster, and how to mend it."""

from typing import TYPE_CHECKING, Final

from click import Choice, command, option

from klamm.cli.arguments import connection_options, json_option, parse_seconds
from klamm.cli.connecting import Target
from klamm.cli.output import print_json, progress, say
from klamm.cli.status import FAILURE, FINDING
from klamm.cli.text import shell_line
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm.ops.doctor.findings import Finding
    from klamm.ops.doctor.survey import Survey

CATEGORIES: Final = ("data-loss", "availability", "backlog")
# Of a finding's evidence, and of its commands. The JSON has all.
MAX_LINES: Final = 10


@command()
@option(
    "--fail-on",
    type=Choice(CATEGORIES),
    multiple=True,
    help="Exit with status 3 on a finding of this kind. Repeatable. Default: data-loss",
)
@option(
    "--max-lag",
    metavar="SECONDS",
    type=parse_seconds,
    default=60,
    show_default=True,
    help="How long a record may wait before it is a backlog.",
)
@option(
    "--sample",
    metavar="SECONDS",
    type=parse_seconds,
    default=12,
    show_default=True,
    help="How long to watch groups that have a backlog.",
)
@connection_options
@json_option
def doctor(
    fail_on: tuple[str, ...],
    max_lag: float,
    sample: float,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Find what can lose data or availability, or causes a backlog.

    Each finding comes with its evidence and its remedy. Nothing is changed.

    \b
    Examples:
      klamm doctor
      klamm doctor --fail-on data-loss --fail-on availability --json
    """
    from klamm.ops.doctor.diagnosis import diagnose
    from klamm.ops.doctor.survey import take_survey

    target = Target(bootstrap, command_config)
    with target.admin() as admin, target.onlooker() as consumer:
        survey = take_survey(admin, consumer, max_lag, sample, progress)
    findings = diagnose(survey)
    if as_json:
        described = [_as_json(finding, target) for finding in findings]
        print_json({**_scope(survey), "findings": described, "not_checked": survey.gaps.reasons})
    else:
        _print_report(survey, findings, target)
    if any(not f.is_note and f.category in (fail_on or ["data-loss"]) for f in findings):
        raise SystemExit(FINDING)
    if survey.gaps.reasons:
        raise SystemExit(FAILURE)


def _scope(survey: "Survey") -> dict[str, int]:
    topics = sum(not topic.is_internal for topic in survey.topics.values())
    return {"brokers": len(survey.live_brokers), "topics": topics, "groups": len(survey.groups)}


def _commands(finding: "Finding", target: Target) -> list[str]:
    return [shell_line(c.words([] if c.name == "serve" else target.flags)) for c in finding.commands]


def _as_json(finding: "Finding", target: Target) -> dict[str, object]:
    return {
        "id": finding.id,
        "category": finding.category,
        "is_note": finding.is_note,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "remedy": finding.remedy,
        "commands": _commands(finding, target),
    }


def _print_report(survey: "Survey", findings: "list[Finding]", target: Target) -> None:
    for finding in findings:
        if not finding.evidence:
            say(f"Note: {finding.summary} {finding.remedy}")
            continue
        say(f"{'Note' if finding.is_note else finding.category.upper()} [{finding.id}] {finding.summary}")
        _print_some("  - ", finding.evidence)
        say(f"  {finding.remedy}")
        _print_some("    ", _commands(finding, target))
        say()
    for reason in survey.gaps.reasons:
        say(f"Not checked: {reason}")
    count = sum(not finding.is_note for finding in findings)
    verdict = counted(count, "finding") if count or survey.gaps.reasons else "All clear"
    scope = ", ".join(counted(n, plural.removesuffix("s")) for plural, n in _scope(survey).items())
    say(f"{verdict}: {scope}.")


def _print_some(indent: str, lines: list[str]) -> None:
    for line in lines[:MAX_LINES]:
        say(indent + line)
    if len(lines) > MAX_LINES:
        say(f"{indent}... and {len(lines) - MAX_LINES:,} more, which --json lists")
