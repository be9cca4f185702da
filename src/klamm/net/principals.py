"""Turns a client's certificate into a user's name, as Kafka does, so that ACLs carry over unchanged."""

import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

# RFC 2253 writes any other attribute as its OID, and its value in hexadecimal.
_KEYWORDS: Final = {
    "2.5.4.3": "CN",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "STREET",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "0.9.2342.19200300.100.1.1": "UID",
    "0.9.2342.19200300.100.1.25": "DC",
}
_PART: Final = r"((?:\\.|[^\\/])*)"
_RULE: Final = rf"\s*(?:DEFAULT|RULE:{_PART}/{_PART}/([LU]?))\s*(?:,|$)"


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    # In the syntax of `re`.
    replacement: str
    case: str = ""


def distinguished_name(certificate: bytes) -> str:
    """The subject of a DER certificate, spelt as Java's X500Principal spells it."""
    from asn1crypto.x509 import Certificate

    subject = Certificate.load(certificate).subject.chosen
    return ",".join("+".join(map(_attribute, relative_name)) for relative_name in reversed(subject))


def _attribute(pair: Any) -> str:
    oid, value = pair["type"].dotted, pair["value"]
    if oid not in _KEYWORDS:
        return f"{oid}=#{value.dump().hex()}"
    escaped = re.sub(r'[,=+<>#;"\\]|[ \r](?=[ \r]*\Z)', r"\\\g<0>", value.native).replace("\0", r"\00")
    return f"{_KEYWORDS[oid]}=" + re.sub(r"\A[ \r]+", lambda run: "\\" + "\\".join(run[0]), escaped)


def parse_rules(text: str) -> list[Rule]:
    """Reads ssl.principal.mapping.rules. Raises ValueError."""
    if not re.fullmatch(f"(?:{_RULE})+", text):
        raise ValueError(
            "ssl.principal.mapping.rules takes DEFAULT and rules like RULE:^CN=([^,]*).*$/$1/, "
            "separated by commas."
        )
    return [_rule(*match.groups()) for match in re.finditer(_RULE, text)]


def _rule(pattern: str | None, replacement: str, case: str) -> Rule:
    if pattern is None:
        return Rule(re.compile(r"(?s).*"), r"\g<0>")
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"In ssl.principal.mapping.rules, {pattern!r} is no pattern: {error}.") from None

    def translate(part: re.Match[str]) -> str:
        if part[1] is None:
            return part[2].replace("\\", r"\\")
        return rf"\g<{part[1]}>" if int(part[1]) <= compiled.groups else part[0]

    return Rule(compiled, re.sub(r"\$(\d)|\\(.)", translate, replacement), case)


def map_name(rules: Sequence[Rule], name: str) -> str | None:
    """By the first rule that matches the whole name. None if there is none."""
    for rule in rules:
        if match := rule.pattern.fullmatch(name):
            mapped = match.expand(rule.replacement)
            return {"L": mapped.lower(), "U": mapped.upper()}.get(rule.case, mapped)
    return None
