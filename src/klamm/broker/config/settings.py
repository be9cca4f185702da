"""Turns the annotated fields of a config struct into a table of Kafka's keys.

A key is declared once, as a field: its name with underscores, the `Kind` of its values, and its default.
Validation, DescribeConfigs and the loading of `server.properties` all work from that declaration.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple, get_type_hints

from msgspec import Struct

from klamm.broker.config.values import Kind, Value
from klamm.errors import InvalidConfig


class Inherits(NamedTuple):
    """The broker's key from which a topic setting takes its default."""

    name: str
    # What the broker's value is multiplied by, such as the milliseconds in an hour.
    scale: int = 1


class Caveat(NamedTuple):
    """What users must be told about a setting that does less here than in Kafka."""

    text: str


NO_EFFECT: Final = Caveat("It has no effect in Klamm yet.")


class Setting(Struct, frozen=True):
    name: str
    kind: Kind
    default: Value
    # In order of precedence.
    inherits: tuple[Inherits, ...] = ()
    caveat: Caveat | None = None

    @property
    def attribute(self) -> str:
        return self.name.replace(".", "_")

    def parse(self, text: str) -> Value:
        value = self.kind.read(text.strip())
        if value is None:
            raise InvalidConfig(f"Invalid value {text!r} for {self.name}: it must be {self.kind.expected}.")
        return value

    def warning(self, text: str) -> str | None:
        """What to log when the setting is given this value."""
        if self.caveat is None:
            return None
        return f"{self.name} is set to {text!r}. {self.caveat.text}"


def declared_by(config: type[Struct]) -> dict[str, Setting]:
    """The settings among a struct's fields, by their dotted names."""
    defaults = config()
    settings = {}
    for attribute, annotation in get_type_hints(config, include_extras=True).items():
        if hasattr(annotation, "__metadata__"):
            kind, *notes = annotation.__metadata__
            name = attribute.replace("_", ".")
            inherits = tuple(note for note in notes if isinstance(note, Inherits))
            caveat = next((note for note in notes if isinstance(note, Caveat)), None)
            settings[name] = Setting(name, kind, getattr(defaults, attribute), inherits, caveat)
    return settings


def unknown_key(what: str, name: str, known: Iterable[str]) -> InvalidConfig:
    from difflib import get_close_matches

    # Comparing takes time in proportion to the length, which a client chooses.
    nearest = get_close_matches(name[:100].lower(), known, n=1)
    hint = f"Did you mean {nearest[0]}?" if nearest else "See docs/configuration.md for the keys."
    return InvalidConfig(f"Unknown {what} {name!r}. {hint}")
