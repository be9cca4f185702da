"""A log takes any sequence from a new producer, but not ahead of a batch that must come again."""

import pytest

from klamm import errors
from klamm.broker.replication.turned_away import REMEMBER_SECONDS

PRODUCER = {"producer_id": 7, "producer_epoch": 0}


def refuse_under_the_minimum_isr(scene):
    scene.cut(1, 2, 3)
    scene.write(b"unreplicated", acks=1)
    scene.wait_for_isr(1)
    assert scene.try_write(b"first", base_sequence=0, **PRODUCER).error_code == errors.NotEnoughReplicas.code
    scene.mend(1, 2, 3)


def refuse_before_leading(scene):
    result = scene.try_write(b"first", node=2, base_sequence=0, **PRODUCER)
    assert result.error_code == errors.NotLeaderOrFollower.code
    scene[1].crash()
    scene.wait_for_leader(2)
    scene.restart(1)


@pytest.mark.parametrize("refuse_first", [refuse_under_the_minimum_isr, refuse_before_leading])
def test_a_new_producers_second_batch_does_not_overtake_its_first(scene, refuse_first):
    scene.write(b"so that the log is not new")
    refuse_first(scene)
    scene.settle()
    early = scene.try_write(b"second", base_sequence=1, **PRODUCER)
    assert early.error_code == errors.OutOfOrderSequenceNumber.code

    scene.write(b"first", base_sequence=0, **PRODUCER)
    scene.write(b"second", base_sequence=1, **PRODUCER)
    assert scene.values()[-2:] == [b"first", b"second"]


def test_a_refusal_of_long_ago_does_not_stop_a_producer_that_has_moved_on(scene):
    scene.write(b"so that the log is not new")
    refuse_before_leading(scene)
    scene.run(REMEMBER_SECONDS)
    scene.write(b"later", base_sequence=100, **PRODUCER)
