"""The file of `--command-config`. One file serves every command, whichever kind of client that opens."""

import re
from pathlib import Path
from typing import Literal, NoReturn, TypeAlias

import javaproperties

from klamm.cli.status import WRONG_USAGE, fail

Kind: TypeAlias = Literal["admin", "producer", "consumer"]


class ClientProperties:
    def __init__(self, file: str) -> None:
        self.file = file
        self.values: dict[str, str] = {}
        self._lines: dict[str, int] = {}
        line = 1
        try:
            text = Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape")
            for element in javaproperties.parse(text):
                if isinstance(element, javaproperties.KeyValue):
                    # Kafka's clients trim every value too.
                    self.values[element.key], self._lines[element.key] = element.value.strip(), line
                line += element.source.count("\n")
        except OSError as error:
            fail(f"Cannot read the config file {file!r}: {error.strerror}.", WRONG_USAGE)
        except javaproperties.InvalidUEscapeError:
            # What follows it may be part of a password.
            fail(f"{file}, line {line}: a \\u there is no escape. Write a backslash twice.", WRONG_USAGE)

    def meant_for(self, kind: Kind) -> dict[str, str]:
        """A key that no kind of client knows stays, so that the client refuses it."""
        keys = _keys_by_kind()
        foreign = set().union(*keys.values()) - keys[kind]
        return {key: value for key, value in self.values.items() if key not in foreign}

    def refuse(self, reason: Exception) -> NoReturn:
        """End the command, naming the line of the first key that the reason mentions."""
        mentioned = (word.strip(".").replace("_", ".") for word in re.findall(r"[\w.-]+", str(reason)))
        lines = {key.replace("_", "."): line for key, line in self._lines.items()}
        place = next((f", line {lines[key]}" for key in mentioned if key in lines), "")
        fail(f"{self.file}{place}: {reason}", WRONG_USAGE)


def _keys_by_kind() -> dict[Kind, set[str]]:
    from klamm.client.admin import admin
    from klamm.client.admin.core import AdminOptions
    from klamm.client.consumer import options as consumer
    from klamm.client.producer import options as producer

    def dotted(schema: type) -> set[str]:
        return {name.replace("_", ".") for name in schema.__annotations__}

    return {
        "admin": dotted(AdminOptions) | set(admin._RULES["java"]),
        "producer": dotted(producer.ProducerOptions) | set(producer._RULES["java"]),
        "consumer": dotted(consumer.ConsumerOptions) | set(consumer._RULES["java"]),
    }
