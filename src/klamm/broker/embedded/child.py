"""A lone broker in a child process, which lives for as long as the pipe from its parent stays silent."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing, suppress
from typing import Final

from klamm import exiting
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.embedded.lone import run_alone
from klamm.broker.embedded.thread import BrokerThread
from klamm.errors import KlammError
from klamm.net.address import Address

# A child that has not stopped by then is killed, which loses nothing that it acknowledged.
STOP_SECONDS: Final = 30.0


class BrokerProcess:
    def __init__(self, config: BrokerConfig, data_dir: str | None) -> None:
        self._process_id = os.getpid()
        # In a session of its own, so that after Ctrl-C the program's clients can still flush to it.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        exiting.brokers.add(self.close)
        is_ready = False
        try:
            self.value = self._start(config, data_dir)
            is_ready = True
        finally:
            if not is_ready:
                self._stop()

    def close(self) -> None:
        if os.getpid() == self._process_id and self._child.returncode is None and (status := self._stop()):
            raise KlammError(f"The broker's process ended with status {status}. See its standard error.")

    def _start(self, config: BrokerConfig, data_dir: str | None) -> Address:
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        try:
            pickle.dump((config, data_dir), self._child.stdin)
            self._child.stdin.flush()
            outcome: Address | KlammError = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError):
            raise KlammError("The broker's process ended as it started. See its standard error.") from None
        if isinstance(outcome, KlammError):
            raise outcome
        return outcome

    def _stop(self) -> int:
        exiting.brokers.discard(self.close)
        try:
            # Closing the pipe is not enough, as a fork of this process may hold it open.
            self._child.communicate(b"stop", STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.communicate()
        return self._child.returncode


def _run_child() -> None:
    import uvloop

    def tell(outcome: Address | KlammError) -> None:
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), pickle.dumps(outcome))

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # From our parent, through a pipe that only it holds.
    config, data_dir = pickle.load(sys.stdin.buffer)
    try:
        thread = BrokerThread(run_alone(config, data_dir), uvloop.new_event_loop)
    except KlammError as error:
        tell(error)
        return
    with closing(thread):
        tell(thread.value)
        sys.stdin.buffer.read(1)


if __name__ == "__main__":
    _run_child()
