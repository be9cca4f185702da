"""What Klamm and Kafka have in common as child processes, so that a test can be given either."""

import atexit
import random
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.waiting import wait_until

LOOPBACK = "127.0.0.1"


# Below where the kernel picks ports for outgoing connections, one of which could take a stopped server's.
PORTS = range(10_000, 32_000)
_reservations = ExitStack()
atexit.register(_reservations.close)


def free_ports(count):
    """Return consecutive loopback ports that no other test will be given while this process lives."""
    while True:
        first = random.SystemRandom().choice(PORTS[:-count])
        with suppress(OSError), ExitStack() as claims:
            for port in range(first, first + count):
                # The UDP port of the same number is the reservation, and leaves the TCP one to the server.
                claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((LOOPBACK, port))
                socket.create_server((LOOPBACK, port)).close()
            _reservations.push(claims.pop_all())
            return list(range(first, first + count))


class BrokerProcess:
    """A broker that can be started, stopped, killed and started again on the same data and port."""

    READY: re.Pattern  # What the broker prints on standard output once it serves.
    CLEAN_EXIT: int  # Its exit status after SIGTERM.

    def __init__(self, data_dir, port):
        self.data_dir = Path(data_dir)
        self.port = port
        self.process = None
        # Files, because a pipe that nobody reads would block a broker that logs a lot.
        self._output = tempfile.TemporaryDirectory(prefix="broker-output-")
        self._stdout = Path(self._output.name, "stdout")
        self._stderr = Path(self._output.name, "stderr")

    def command(self):
        raise NotImplementedError

    @property
    def address(self):
        return LOOPBACK, self.port

    @property
    def bootstrap_servers(self):
        return f"{LOOPBACK}:{self.port}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def stdout(self):
        """The standard output of the latest start."""
        return self._stdout.read_text(errors="replace")

    @property
    def log(self):
        """The standard error of every start so far."""
        return self._stderr.read_text(errors="replace")

    def launch(self):
        """Start the process without waiting for it."""
        assert not self.running, "the broker is running already"
        with self._stdout.open("wb") as stdout, self._stderr.open("ab") as stderr:
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    def wait_until_ready(self):
        """Return the match of the line that says so. A broker that does not get there is killed."""

        def ready():
            assert self.running, f"The broker exited with {self.process.returncode}:\n{self._everything()}"
            return self.READY.search(self.stdout)

        with ExitStack() as on_failure:
            on_failure.callback(self.kill)
            match = wait_until(ready, "the broker to be ready", timeout=120)
            on_failure.pop_all()
        return match

    def start(self):
        self.launch()
        self.wait_until_ready()
        return self

    def stop(self):
        """Send SIGTERM and check that the broker shuts down cleanly."""
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(timeout=60)
        finally:
            self.kill()
        assert status == self.CLEAN_EXIT, f"The broker exited with {status}:\n{self._everything()}"

    def kill(self):
        """`kill -9`. A broker that has exited stays as it is."""
        self.process.kill()
        self.process.wait()

    def close(self):
        """Drop the output. A subclass ends the process first."""
        self._output.cleanup()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    def _everything(self):
        return (self.stdout + self.log)[-20_000:]
