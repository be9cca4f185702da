"""Python values as the text in which Kafka's settings travel."""

from collections.abc import Mapping


def as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_texts(settings: Mapping[str, object] | None) -> dict[str, str]:
    """A key whose value is None is left out, and so has its default."""
    return {key: as_text(value) for key, value in (settings or {}).items() if value is not None}
