"""An application under test, as a child process that can be killed and started again."""

import subprocess


class Application:
    """A context manager. The process shares the test's output, which pytest shows after a failure."""

    def __init__(self, command, **options):
        self._command, self._options = command, options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, **self._options)

    def kill(self):
        """`kill -9`."""
        self._process.kill()
        self._process.wait()

    def check_alive(self):
        assert self._process.poll() is None, f"The application exited with {self._process.returncode}"
