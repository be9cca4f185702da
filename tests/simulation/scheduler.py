"""Virtual time, and an event loop for each simulated process.

A process has a loop of its own so that it can be stopped from outside. Killing it drops its callbacks without
running a line of its clean-up code, and pausing it holds them back while time goes on.
"""

import asyncio
from contextlib import suppress
from heapq import heappop, heappush

from tests.support.memory_disk import Crashed

# What one turn of a loop costs. Input can arrive between two turns, as it can on a real loop.
TURN_SECONDS = 0.00002
# So many turns in a row without ever waiting can only be a loop that spins.
MAX_BUSY_TURNS = 20_000


class Violation(AssertionError):
    """The cluster broke a promise. `rule` names it."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self.failure = None
        self.running = None
        self.processes = []
        self._events = []

    def at(self, when, callback, *args):
        """Call back outside any process: for what the network, the store or a fault does."""
        self.steps += 1
        heappush(self._events, (when, self.steps, callback, args))

    def after(self, delay, callback, *args):
        self.at(self.now + delay, callback, *args)

    def fail(self, error):
        self.failure = self.failure or error

    def run(self, seconds, until=None):
        """Let time pass. Returns whether `until()` came true, and raises the first failure."""
        events, deadline = self._events, self.now + seconds
        while self.failure is None:
            if until is not None and until():
                return True
            if not events or events[0][0] > deadline:
                self.now = deadline
                return False
            when, _, callback, args = heappop(events)
            if when > self.now:
                self.now = when
            callback(*args)
        raise self.failure

    def close(self):
        for process in self.processes:
            process.is_alive = False
        for process in self.processes:
            process.dispose()
        self._events.clear()


class _Handle:
    __slots__ = ("args", "callback")

    def __init__(self, callback, args):
        self.callback = callback
        self.args = args

    def cancel(self):
        self.callback = self.args = None


class Process(asyncio.AbstractEventLoop):
    def __init__(self, scheduler, name):
        self.name = name
        self.is_alive = True
        self.is_paused = False
        self._scheduler = scheduler
        self._ready = []
        self._has_turn = False
        self._busy_turns = 0
        # Held to the end of the run: collecting a dead process's task would run its `finally` blocks.
        self._tasks = []
        scheduler.processes.append(self)

    def resume(self):
        self.is_paused = False
        self._ask_for_turn(0)

    def forget_finished_tasks(self):
        self._tasks = [task for task in self._tasks if not task.done()]

    def dispose(self):
        asyncio._set_running_loop(self)
        for task in self._tasks:
            task._log_destroy_pending = False
            coroutine = task.get_coro()
            while not task.done():
                # Clean-up code that waits, or finds its disk gone, has to be told again.
                with suppress(RuntimeError, Crashed):
                    coroutine.close()
                    break
        asyncio._set_running_loop(None)
        self._tasks.clear()

    # The part of an event loop that asyncio's tasks and futures use

    def time(self):
        return self._scheduler.now

    def call_soon(self, callback, *args, context=None):
        handle = _Handle(callback, args)
        self._ready.append(handle)
        if not self._has_turn:
            self._ask_for_turn(0)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._scheduler.now + delay, callback, *args)

    def call_at(self, when, callback, *args, context=None):
        handle = _Handle(callback, args)
        self._scheduler.at(when, self._fire, handle)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self)
        self._tasks.append(task)
        return task

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def call_exception_handler(self, context):
        if self.is_alive:
            self._report(context.get("exception"), context["message"])

    def _fire(self, handle):
        if handle.callback is not None:
            self._ready.append(handle)
            if not self._has_turn:
                self._turn()

    def _ask_for_turn(self, delay):
        if self.is_alive and not self._has_turn:
            self._has_turn = True
            self._scheduler.at(self._scheduler.now + delay, self._turn)

    def _turn(self):
        self._has_turn = self.is_alive and not self.is_paused
        if not self._has_turn:
            return
        handles, self._ready = self._ready, []
        self._scheduler.running = self
        asyncio._set_running_loop(self)
        for handle in handles:
            if handle.callback is not None and self.is_alive:
                try:
                    handle.callback(*handle.args)
                except Crashed as error:
                    if self.is_alive:
                        self._report(error, "A callback was cancelled")
                except Exception as error:  # noqa: BLE001 - as a real loop does, which logs it
                    self._report(error, "A callback failed")
        asyncio._set_running_loop(None)
        self._scheduler.running = None
        self._has_turn = False
        self._busy_turns = self._busy_turns + 1 if self._ready else 0
        if self._busy_turns > MAX_BUSY_TURNS:
            self._scheduler.fail(Violation("spinning", f"{self.name} never waits"))
        if self._ready:
            self._ask_for_turn(TURN_SECONDS)

    def _report(self, error, message):
        if not isinstance(error, Violation):
            cause, error = error, Violation("traceback", f"{self.name}: {message}: {error!r}")
            error.__cause__ = cause
        self._scheduler.fail(error)
