"""Runs `klamm serve` as a user would: a child process, on loopback."""

import re
import signal
import sys

from tests.support.process import LOOPBACK, BrokerProcess, free_ports


class KlammServer(BrokerProcess):
    """Use it as a context manager, or call `start` and `close`.

    `args` are further arguments of `klamm serve`, and `config` becomes `--set` arguments. Both are
    attributes that may be changed between starts. `program` replaces `python -m klamm`.
    """

    READY = re.compile(r"^Klamm is ready on \S+:(\d+)\n", re.MULTILINE)
    CLEAN_EXIT = 0

    def __init__(self, data_dir, *args, config=None, port=None, program=(sys.executable, "-m", "klamm")):
        super().__init__(data_dir, free_ports(1)[0] if port is None else port)
        self.args = list(args)
        self.config = dict(config or {})
        self._program = program
        self._checked_chars = 0
        self._killed = None

    def command(self):
        command = [*self._program, "serve", "--data-dir", self.data_dir]
        command += ["--listen", f"{LOOPBACK}:{self.port}"]
        for key, value in self.config.items():
            command += ["--set", f"{key}={value}"]
        return [str(part) for part in [*command, *self.args]]

    def wait_until_ready(self):
        match = super().wait_until_ready()
        self.port = self.port or int(match[1])
        return match

    def stop(self):
        super().stop()
        self.check_log()

    def kill(self):
        super().kill()
        self._killed = self.process

    def check_log(self):
        """Fail if a traceback was logged since the last check."""
        log = self.log
        unchecked, self._checked_chars = log[self._checked_chars :], len(log)
        assert "Traceback (most recent call last)" not in unchecked, f"Klamm logged a traceback:\n{unchecked}"

    def close(self):
        """Stop the broker. It fails the test if it has died by itself or logged a traceback."""
        try:
            if self.process is None:
                return
            if self.process is not self._killed:
                self.process.send_signal(signal.SIGCONT)  # In case the test left it paused.
                self.stop()
            self.check_log()
        finally:
            super().close()
