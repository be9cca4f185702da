"""Reads the one login module that a `sasl.jaas.config` holds."""

import re
from typing import Final

_WORD: Final = r"""[^\s=;"']+"""
_VALUE: Final = rf""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|{_WORD}"""
_OPTION: Final = rf"""({_WORD}|"[^"]*")\s*=\s*({_VALUE})"""


def parse(text: str) -> tuple[str, dict[str, str]]:
    """The module's class and its options. Raises ValueError, which quotes nothing: there are passwords."""
    flag = "(?i:required|requisite|sufficient|optional)"
    match = re.fullmatch(rf"\s*([\w.$]+)\s+{flag}((?>\s*{_OPTION})*)\s*+;?\s*", text)
    if match is None:
        raise ValueError(
            "It must be one module, as in: org.apache.kafka.common.security.plain.PlainLoginModule required "
            'username="NAME" password="SECRET"; End each line of it but the last with a backslash.'
        )
    return match[1], {_unquoted(name): _unquoted(value) for name, value in re.findall(_OPTION, match[2])}


def _unquoted(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "\"'" else word
