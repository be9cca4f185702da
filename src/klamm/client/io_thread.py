"""The background event loop on which a blocking client runs its asyncio core."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Final, TypeVar

import uvloop

from klamm.errors import ClientClosed, IllegalState, UsedAfterFork

T = TypeVar("T")

# How long past its deadline `close` waits for the thread, which only a callback that blocks can hold up.
CLOSE_GRACE_SECONDS: Final = 1.0


class IoThread:
    """Starts at once. `owner` is the client's class name, for messages.

    A forked child has the parent's sockets and epoll set, but not this thread. Touching any of them would
    disturb the parent, so there every method raises UsedAfterFork, except `close`, which does nothing.
    """

    def __init__(self, owner: str) -> None:
        self.loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        self._owner = owner
        self._pid = os.getpid()
        # Nothing may be handed to the loop once it is closing, as nobody would answer. A signal handler may
        # close the client while its thread holds this.
        self._gate = threading.RLock()
        self._is_closing = False
        self._stopped = asyncio.Event()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        # A daemon, because the interpreter joins other threads before it runs exit handlers.
        self._thread = threading.Thread(target=self._serve, name=f"klamm-{owner}", daemon=True)
        self._thread.start()

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    @property
    def is_current(self) -> bool:
        """Whether the caller is on this thread, as a callback is."""
        return threading.current_thread() is self._thread

    def check(self) -> None:
        """Raise unless the client can be used."""
        if self.is_forked:
            raise UsedAfterFork(
                f"This {self._owner} belongs to process {self._pid}, which forked. Create one in the child."
            )
        if self._is_closing:
            raise ClientClosed(f"The {self._owner} is closed.")

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the loop and wait for it. Ctrl-C ends the wait at once, and cancels it."""
        try:
            self.check()
            if self.is_current:
                raise IllegalState(
                    f"A callback cannot wait for its own {self._owner}: its thread is the one that answers."
                )
            with self._gate:
                self.check()
                outcome = asyncio.run_coroutine_threadsafe(work, self.loop)
        except IllegalState:
            work.close()
            raise
        try:
            return outcome.result()
        except concurrent.futures.CancelledError:
            raise ClientClosed(f"The {self._owner} was closed during the call.") from None
        finally:
            with self._gate:
                if not self._is_closing:
                    outcome.cancel()

    def call(self, function: Callable[[], T]) -> T:
        """Run a plain function on the loop and wait for it."""

        async def work() -> T:
            return function()

        return function() if self.is_current else self.run(work())

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Call back on the loop, without waiting. Does nothing once the loop has ended."""
        if not self.is_forked:
            with self._gate:
                if not self._stopped.is_set():
                    self.loop.call_soon_threadsafe(callback)

    def close(self, last_work: Callable[[], Coroutine[Any, Any, None]], timeout: float | None) -> None:
        """Run `last_work`, cancel all else, and end the thread. Raises what `last_work` raises.

        `last_work` should keep to `timeout` itself, and is cancelled soon after. Ctrl-C cancels it too. A
        second call only waits for the first, and a call from a callback does not wait.
        """
        if self.is_forked:
            return
        is_first = self.begin_close(last_work)
        if self.is_current:
            return
        try:
            concurrent.futures.wait(
                [self._closed], None if timeout is None else timeout + CLOSE_GRACE_SECONDS
            )
        finally:
            if is_first or self._closed.done():
                self.call_soon(self._stop)
                self._thread.join(CLOSE_GRACE_SECONDS)
        if is_first and self._closed.done():
            self._closed.result()

    def begin_close(self, last_work: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        """`close` without the wait. Returns whether this call was the first."""
        with self._gate:
            is_first = not self._is_closing
            self._is_closing = True
            if is_first:
                self.loop.call_soon_threadsafe(self._begin_closing, last_work)
        return is_first

    def _begin_closing(self, last_work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._last_task = self.loop.create_task(last_work())
        self._last_task.add_done_callback(self._finish_closing)

    def _finish_closing(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error is None:
            self._closed.set_result(None)
        else:
            self._closed.set_exception(error)
        self._stop()

    def _stop(self) -> None:
        with self._gate:
            self._stopped.set()

    def _serve(self) -> None:
        # On leaving, the runner cancels every task, which wakes the threads that wait in `run`.
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stopped.wait())
