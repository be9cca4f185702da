from typing import ClassVar

# Messages quote what clients sent, and a string on the wire holds at most 32,767 bytes.
MAX_MESSAGE_CHARACTERS = 4000


class KlammError(Exception):
    """The root of every error that Klamm raises."""


class ProtocolError(KlammError):
    """Bytes that are not a Kafka message, or a message that does not fit its version."""


class KafkaError(KlammError):
    """An error that has a code on the wire."""

    code: ClassVar[int]
    name: ClassVar[str]
    retriable: ClassVar[bool] = False

    @property
    def message(self) -> str:
        """The explanation, at a length that a response can carry."""
        return str(self)[:MAX_MESSAGE_CHARACTERS] or self.name
