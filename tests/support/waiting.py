"""Waits for what another process will do soon, without a fixed sleep."""

import time


def wait_until(condition, what="the condition", *, timeout=30, interval=0.02):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain for {what}")
        time.sleep(interval)
    return result
