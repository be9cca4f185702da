"""What a check reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Category: TypeAlias = Literal["data-loss", "availability", "backlog"]


class Command(NamedTuple):
    """A `klamm` command, as in Command("topic alter", "orders", ("--partitions", 6))."""

    name: str
    subject: str | None = None
    options: tuple[object, ...] = ()

    def words(self, connection: list[str]) -> list[str]:
        subject = [] if self.subject is None else [self.subject]
        options = [*map(str, self.options), *connection]
        if self.subject is not None and self.subject.startswith("-"):
            return ["klamm", *self.name.split(), *options, "--", *subject]
        return ["klamm", *self.name.split(), *subject, *options]


@dataclass(frozen=True)
class Finding:
    """A note is worth knowing, and never a failure."""

    id: str
    category: Category
    summary: str
    evidence: list[str]
    remedy: str
    commands: list[Command]
    is_note: bool = False


def set_on(topic: str, key: str, value: object) -> Command:
    return Command("topic alter", topic, ("--set", f"{key}={value}"))
