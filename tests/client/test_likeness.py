"""What producers and consumers, blocking and async, must have in common."""

import asyncio
import inspect

import pytest

import klamm
from klamm.client.interruption import flush_timeout_after, timeout_after

CLIENTS = [klamm.Producer, klamm.AsyncProducer, klamm.ProducerPool, klamm.Consumer, klamm.AsyncConsumer]


def parameters(client):
    methods = inspect.getmembers(client, inspect.isroutine)
    return {name: inspect.signature(method).parameters for name, method in methods if name[0] != "_"}


def test_the_producers_take_the_same_arguments():
    blocking, awaited = parameters(klamm.Producer), parameters(klamm.AsyncProducer)
    del awaited["send_and_wait"]
    assert blocking == awaited
    assert all(blocking[name] == taken for name, taken in parameters(klamm.ProducerPool).items())


@pytest.mark.parametrize("client", CLIENTS)
def test_a_timeout_defaults_to_none_and_must_be_named_beside_other_arguments(client):
    for name, taken in parameters(client).items():
        if timeout := taken.get("timeout"):
            assert timeout.default is None or name == "poll", name
            assert (timeout.kind is timeout.KEYWORD_ONLY) == (list(taken) != ["self", "timeout"]), name


def test_an_interruption_cuts_closing_short_but_an_exit_still_flushes():
    ends = [None, ValueError(), SystemExit(), KeyboardInterrupt(), asyncio.CancelledError()]
    assert [timeout_after(end) for end in ends] == [None, None, 1, 1, 1]
    assert [flush_timeout_after(end) for end in ends] == [None, None, None, 1, 1]
