"""Runs every check on a survey."""

from dataclasses import replace

from klamm.ops.doctor import availability, backlog, data_loss
from klamm.ops.doctor.findings import Finding
from klamm.ops.doctor.survey import Survey


def diagnose(survey: Survey) -> list[Finding]:
    """The gravest first, and notes last."""
    findings = [
        replace(finding, commands=list(dict.fromkeys(finding.commands)))
        for check in (*data_loss.CHECKS, *availability.CHECKS, *backlog.CHECKS)
        for finding in check(survey)
    ]
    return sorted(findings, key=lambda finding: finding.is_note)
