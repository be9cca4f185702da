"""Several producers behind one `send`."""

import itertools
import time
import zlib
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Generic, Self, Unpack

from klamm.client import arguments
from klamm.client.interruption import flush_timeout_after
from klamm.client.options import Dialect, Servers
from klamm.client.producer.batch import Delivery
from klamm.client.producer.blocking import Producer
from klamm.client.producer.core import Settings
from klamm.client.producer.encoding import serialize
from klamm.client.producer.face import Headers, K, OnDelivery, V
from klamm.client.producer.options import ProducerOptions, translate_config
from klamm.client.producer.serializers import Serializer
from klamm.errors import ClientClosed, ConfigError, DeliveryFailed, KlammError


class ProducerPool(Generic[K, V]):
    """Up to `size` producers, opened on demand and used in turn. One key always uses one, so its order holds.

    Each has its own connections, I/O thread and `buffer_memory`. Safe to share between threads.
    """

    def __init__(
        self,
        bootstrap_servers: Servers,
        size: int = 4,
        *,
        key_serializer: Serializer[K] = None,
        value_serializer: Serializer[V] = None,
        **options: Unpack[ProducerOptions],
    ) -> None:
        if type(size) is not int or size < 1:
            raise ConfigError(f"size must be at least 1, not {size!r}.")
        settings = Settings.check(bootstrap_servers, key_serializer, value_serializer, options)
        if settings.options["transactional_id"] is not None:
            raise ConfigError("A pool cannot have a transactional_id: its producers would fence each other.")
        self._size = size
        self._key_serializer = settings.key_serializer
        self._open: Callable[[], Producer[bytes, V]] = lambda: Producer(
            bootstrap_servers, value_serializer=value_serializer, **options
        )
        self._producers: dict[int, Producer[bytes, V]] = {}
        self._turns = itertools.count()
        self._is_closed = False

    @classmethod
    def from_config(cls, config: Mapping[str, object], dialect: Dialect = "java", **options: Any) -> Self:
        """See `Producer.from_config`."""
        servers, translated = translate_config(config, dialect)
        return cls(servers, **(translated | options))

    def send(
        self,
        topic: str,
        value: V | None,
        *,
        key: K | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        on_delivery: OnDelivery | None = None,
    ) -> Delivery:
        """See `Producer.send`."""
        data = serialize(key, self._key_serializer, "key")
        number = (next(self._turns) if data is None else zlib.crc32(data)) % self._size
        return (self._producers.get(number) or self._add(number)).send(
            topic,
            value,
            key=data,
            headers=headers,
            partition=partition,
            timestamp_ms=timestamp_ms,
            on_delivery=on_delivery,
        )

    def flush(self, timeout: float | None = None) -> None:
        """Flush every producer, within one timeout."""
        self._check_open()
        self._on_each(Producer.flush, arguments.seconds_or_none(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Close every producer, within one timeout."""
        seconds = arguments.seconds_or_none(timeout)
        self._is_closed = True
        self._on_each(Producer.close, seconds)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._is_closed = True
        self._on_each(
            lambda producer, left: producer._close(left, can_raise=error is None), flush_timeout_after(error)
        )

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClientClosed("The pool is closed.")

    def _add(self, number: int) -> Producer[bytes, V]:
        # There is no lock, which a fork could leave held. The loser of a race closes what it opened.
        candidate = self._open()
        producer = self._producers.setdefault(number, candidate)
        if producer is not candidate or self._is_closed:
            candidate.close()
        return producer

    def _on_each(
        self, call: Callable[[Producer[bytes, V], float | None], None], timeout: float | None
    ) -> None:
        started = time.monotonic()
        errors: list[KlammError] = []
        for producer in list(self._producers.values()):
            try:
                call(producer, None if timeout is None else max(started + timeout - time.monotonic(), 0))
            except KlammError as error:
                errors.append(error)
        # A producer reports a failure only once, so none may be hidden behind another error.
        failures = [error for error in errors if isinstance(error, DeliveryFailed)]
        if len(failures) > 1:
            count = sum(failure.count for failure in failures)
            raise DeliveryFailed(
                f"{count:,} records failed, in {len(failures)} producers. In the first: {failures[0]}",
                failures[0].cause,
                any(failure.maybe_written for failure in failures),
                count,
            )
        if errors:
            raise (failures or errors)[0]
