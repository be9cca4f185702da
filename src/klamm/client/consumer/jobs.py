"""The tasks on the loop's side of a consumer, and how they wait for each other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

from klamm.client.retry import Backoff
from klamm.errors import ClientClosed, KafkaError, KlammError

logger = logging.getLogger("klamm.consumer")

_SECONDS_BETWEEN_WARNINGS: Final = 10.0


class Jobs:
    """Runs at most one job of each name. One that fails keeps its name for a backoff, and so is not hurried.

    All waiting is for a condition, which is looked at again whenever anything may have changed.
    """

    def __init__(self, backoff: Backoff, report: Callable[[BaseException], None]) -> None:
        self.is_closed = False
        self.last_warning: KlammError | None = None
        self._backoff = backoff
        self._report = report
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._quiet_until = 0.0

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def wait(self, seconds: float | None = None) -> None:
        """Until the next `notify`, or for this long."""
        if self.is_closed:
            raise ClientClosed("The consumer is closed.")
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.notify)
        try:
            await self._changed.wait()
        finally:
            if timer is not None:
                timer.cancel()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        end = None if seconds is None else loop.time() + seconds
        while not condition() and (end is None or loop.time() < end):
            await self.wait(None if end is None else max(end - loop.time(), 0.001))

    def start(self, name: str, job: Callable[[], Awaitable[None]]) -> bool:
        if name in self._tasks or self.is_closed:
            return False
        task = self._tasks[name] = asyncio.create_task(self._run(name, job), name=f"klamm {name}")
        task.add_done_callback(partial(self._on_done, name))
        return True

    def warn(self, error: KlammError) -> None:
        """Log a failure that will be retried. An outage brings many, so most are logged quietly."""
        now = asyncio.get_running_loop().time()
        self.last_warning = error
        is_due = now >= self._quiet_until
        if is_due:
            self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
        logger.log(logging.WARNING if is_due else logging.DEBUG, "%s Trying again.", error)

    async def cancel(self, *names: str) -> None:
        tasks = [self._tasks[name] for name in names if name in self._tasks]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        self.is_closed = True
        self.notify()
        await self.cancel(*self._tasks)

    async def _run(self, name: str, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except KlammError as error:
            if isinstance(error, KafkaError) and error.retriable:
                self.warn(error)
            else:
                self._report(error)
            self._failures[name] = self._failures.get(name, 0) + 1
            await asyncio.sleep(self._backoff.after(self._failures[name]))
        else:
            self._failures.pop(name, None)

    def _on_done(self, name: str, task: asyncio.Task[None]) -> None:
        # A job that met a bug keeps its name, or it would be started again without a pause.
        if not task.cancelled() and (bug := task.exception()) is not None:
            self._report(bug)
            return
        del self._tasks[name]
        self.notify()
