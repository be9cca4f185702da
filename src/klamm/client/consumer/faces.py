"""The two ways for a consumer's application to wait: by blocking its thread, or by suspending its task."""

import asyncio
import inspect
import os
import queue
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar, cast

from klamm.client.consumer.state import RebalanceCallback
from klamm.client.io_thread import IoThread
from klamm.client.types import TopicPartition
from klamm.errors import ClientClosed, IllegalState, UsedAfterFork

T = TypeVar("T")


def complete(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only in a `BlockingFace`, and so never suspends."""
    try:
        call.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking face does not suspend")


class BlockingFace:
    def __init__(self) -> None:
        self._io = IoThread("Consumer")
        # Unlike an Event's `set`, its `put` is safe in a signal handler.
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    @property
    def is_forked(self) -> bool:
        return self._io.is_forked

    def check(self) -> None:
        self._io.check()

    def now(self) -> float:
        return time.monotonic()

    def soon(self, callback: Callable[[], None]) -> None:
        self._io.call_soon(callback)

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return self._io.run(work())

    async def call_back(self, callback: RebalanceCallback, partitions: list[TopicPartition]) -> None:
        if inspect.iscoroutine(outcome := callback(partitions)):
            outcome.close()
            raise IllegalState(
                "A Consumer cannot await a callback. Pass a plain function, or use AsyncConsumer."
            )

    async def give_way(self) -> None:
        pass

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    async def sleep(self, seconds: float | None) -> None:
        with suppress(queue.Empty):
            self._rings.get(timeout=seconds)

    async def close(self, last_work: Callable[[], Coroutine[Any, Any, None]], timeout: float) -> None:
        self._io.close(last_work, timeout)


class AsyncFace:
    def __init__(self) -> None:
        self._pid = os.getpid()
        # Known from the first call that waits: the consumer may be made before there is one.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._rung = asyncio.Event()
        self._is_closed = False

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def check(self) -> None:
        if self.is_forked:
            raise UsedAfterFork(
                f"This AsyncConsumer was created in process {self._pid}, before a fork. "
                "Create one in the child."
            )
        if self._is_closed:
            raise ClientClosed("The AsyncConsumer is closed.")

    def _bind(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if self._loop not in (None, loop):
            raise IllegalState("This AsyncConsumer belongs to another event loop. Create one in each.")
        self._loop = loop
        return loop

    def now(self) -> float:
        return self._bind().time()

    def soon(self, callback: Callable[[], None]) -> None:
        if self._loop is not None and not self._is_closed:
            self._loop.call_soon(callback)

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._bind()
        return await work()

    async def call_back(self, callback: RebalanceCallback, partitions: list[TopicPartition]) -> None:
        if inspect.isawaitable(outcome := callback(partitions)):
            await outcome

    async def give_way(self) -> None:
        await asyncio.sleep(0)

    def ring(self) -> None:
        loop = self._loop
        if loop is not None and not loop.is_closed() and not self.is_forked:
            loop.call_soon_threadsafe(self._rung.set)

    async def sleep(self, seconds: float | None) -> None:
        # A loop may round a shorter timer down to nothing, which would make the caller spin.
        timer = None if seconds is None else self._bind().call_later(max(seconds, 0.001), self._rung.set)
        try:
            await self._rung.wait()
            self._rung.clear()
        finally:
            if timer is not None:
                timer.cancel()

    async def close(self, last_work: Callable[[], Coroutine[Any, Any, None]], timeout: float) -> None:
        self._is_closed = True
        await last_work()
