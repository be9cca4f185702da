"""A thread with an event loop of its own, which keeps an async context open until it is closed."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from klamm import exiting
from klamm.errors import IllegalState, UsedAfterFork

T = TypeVar("T")
R = TypeVar("R")


class BrokerThread(Generic[T]):
    """The constructor returns once the context is entered. If it raises, the thread has ended.

    The loop is the standard library's by default: libuv keeps descriptors for as long as the process lives.
    """

    def __init__(
        self,
        context: AbstractAsyncContextManager[T],
        new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.SelectorEventLoop,
    ) -> None:
        self._process_id = os.getpid()
        self._loop = new_loop()
        self._entered: Future[T] = Future()
        self._must_close = asyncio.Event()
        self._failure: BaseException | None = None
        self._is_closed = False
        self._closing = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=[context], name="klamm-broker", daemon=True)
        self._thread.start()
        exiting.brokers.add(self.close)
        is_entered = False
        try:
            self.value = self._entered.result()
            is_entered = True
        finally:
            if not is_entered:
                self.close()

    def call(self, work: Callable[[T], Awaitable[R]]) -> R:
        if self._is_closed:
            raise IllegalState("The brokers are closed.")
        if os.getpid() != self._process_id:
            raise UsedAfterFork("The brokers run in the parent of this process, which alone controls them.")

        async def run() -> R:
            return await work(self.value)

        running = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return running.result()
        finally:
            running.cancel()

    def close(self) -> None:
        """Raises whatever leaving the context raised. In a forked child it does nothing."""
        if os.getpid() != self._process_id:
            return
        with self._closing:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._must_close.set)
            self._thread.join()
            exiting.brokers.discard(self.close)
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _run(self, context: AbstractAsyncContextManager[T]) -> None:
        with asyncio.Runner(debug=False, loop_factory=lambda: self._loop) as runner:
            runner.run(self._watch(context))

    async def _watch(self, context: AbstractAsyncContextManager[T]) -> None:
        holding = asyncio.create_task(self._hold(context))
        await asyncio.wait([holding])
        if self._entered.done():
            self._failure = holding.exception()
        else:
            self._entered.set_exception(holding.exception())
        await self._must_close.wait()

    async def _hold(self, context: AbstractAsyncContextManager[T]) -> None:
        async with context as value:
            self._entered.set_result(value)
            await self._must_close.wait()
