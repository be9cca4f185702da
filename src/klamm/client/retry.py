"""Error codes as exceptions, and trying again until a deadline. Deadlines are in the loop's time."""

import asyncio
from collections.abc import Awaitable, Callable
from random import Random
from typing import Final, TypeVar

from klamm import errors
from klamm.errors import KafkaError, TimedOut, UnknownServerError

T = TypeVar("T")

_BY_CODE: Final = {
    error.code: error
    for error in vars(errors).values()
    if isinstance(error, type) and issubclass(error, KafkaError) and "code" in vars(error)
}


def error_for(code: int, about: str, message: str | None = None) -> KafkaError:
    """The exception for a broker's error code. `about` names what was asked; `message` is the broker's."""
    kind = _BY_CODE.get(code)
    name = f"error code {code}" if kind is None else kind.name
    return (kind or UnknownServerError)(f"{about}: {name}." + (f" {message}" if message else ""))


def check(code: int, about: str, message: str | None = None) -> None:
    if code:
        raise error_for(code, about, message)


class Backoff:
    """Pauses that double up to a limit, with jitter so that clients do not return in step (KIP-580)."""

    def __init__(self, first_ms: int, longest_ms: int, random: Random) -> None:
        self._first = first_ms / 1000
        self._longest = max(first_ms, longest_ms) / 1000
        self._random = random

    def after(self, failures: int) -> float:
        """Seconds to wait after this many failures in a row, from 1."""
        pause = min(self._first * 2.0 ** min(failures - 1, 30), self._longest)
        return pause * self._random.uniform(0.8, 1.2)


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


async def retry(
    attempt: Callable[[], Awaitable[T]],
    *,
    what: str,
    deadline: float | None,
    backoff: Backoff,
    also: tuple[type[KafkaError], ...] = (),
    on_error: Callable[[KafkaError], None] | None = None,
) -> T:
    """Repeat `attempt` while it raises a retriable error, or one of `also`.

    At the deadline the attempt is cancelled, and TimedOut says "Timed out while `what`" with the last error.
    """
    last: KafkaError | None = None
    failures = 0
    limit = asyncio.timeout_at(deadline)
    try:
        async with limit:
            while True:
                try:
                    return await attempt()
                except KafkaError as error:
                    if not (error.retriable or isinstance(error, also)):
                        raise
                    last = error
                if on_error is not None:
                    on_error(last)
                failures += 1
                await asyncio.sleep(backoff.after(failures))
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimedOut(f"Timed out while {what}. {last or 'No broker answered in time.'}") from last
