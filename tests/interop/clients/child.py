"""A client in another language: a child process that takes one JSON order a line, and answers each."""

import json
import subprocess
from contextlib import contextmanager


class Refused(Exception):
    """The client library reported an error. The text is the library's own."""


@contextmanager
def child_process(command, env=None):
    """Yield a function that gives the process one order and returns its answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=env, **pipes) as child:

        def call(action, **arguments):
            order = json.dumps({"action": action, **arguments}, default=bytes.hex)
            print(order, file=child.stdin, flush=True)
            answer = json.loads(child.stdout.readline())
            if "error" in answer:
                raise Refused(answer["error"])
            return answer["result"]

        try:
            yield call
        finally:
            child.kill()
