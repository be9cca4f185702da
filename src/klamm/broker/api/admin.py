"""What the handlers that change metadata share: all of a request's items go into one entry of the log."""

import logging
from collections.abc import Callable, Iterable, Mapping

from klamm.broker.api.context import Services
from klamm.broker.config.settings import Setting
from klamm.broker.metadata.changes import Change
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.log import DEFAULT_TIMEOUT_SECONDS
from klamm.broker.metadata.outcomes import Outcome
from klamm.errors import KafkaError

logger = logging.getLogger(__name__)


async def carry_out(
    broker: Services,
    decide: Callable[[Image], list[Outcome]],
    *,
    items: int,
    validate_only: bool = False,
    timeout_ms: int = 0,
) -> list[Outcome]:
    """One outcome for each item. A failure of the whole request becomes the outcome of every item."""
    outcomes: list[Outcome] = []

    def accepted_changes(image: Image) -> list[Change]:
        outcomes[:] = decide(image)
        accepted = (outcome for outcome in outcomes if not isinstance(outcome, KafkaError))
        return [] if validate_only else [change for changes in accepted for change in changes]

    # Some clients send no timeout to mean that they will not wait, which cannot be told from a failure.
    timeout = timeout_ms / 1000 if timeout_ms > 0 else DEFAULT_TIMEOUT_SECONDS
    try:
        await broker.metadata.change(accepted_changes, timeout=timeout)
    except KafkaError as error:
        return [error] * items
    return outcomes


def error_of(outcome: Outcome) -> tuple[int, str | None]:
    """The code and the message for a response."""
    return (outcome.code, outcome.message) if isinstance(outcome, KafkaError) else (0, None)


def warn_of_caveats(
    owner: str, settings: Mapping[str, Setting], given: Iterable[tuple[str, str | None]]
) -> None:
    for name, text in given:
        if name in settings and text is not None and (warning := settings[name].warning(text)):
            logger.warning("On %s, %s", owner, warning)
