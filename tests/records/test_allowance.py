"""What the batches of one request may expand to together."""

import pytest

from klamm.errors import KafkaError
from klamm.records.allowance import Allowance
from klamm.records.build import build_batch
from klamm.records.compression import GZIP, LZ4, NONE, SNAPPY, ZSTD
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import Record
from klamm.records.validate import BatchRules, validate_batch
from tests.support.batches import altered

LATER = "NOT_ENOUGH_REPLICAS"


def zeros(size, codec=ZSTD):
    return build_batch([Record(None, bytes(size), 0)], codec=codec)


def outcomes(*batches, **rules):
    allowance, found = Allowance(10_000), []
    for batch in batches:
        try:
            validate_batch(read_header(batch), batch, 0, BatchRules(**rules), 0, allowance)
        except KafkaError as error:
            found.append(error.name)
        else:
            found.append("taken")
    return found


@pytest.mark.parametrize("codec", [GZIP, SNAPPY, LZ4, ZSTD])
def test_batches_that_find_the_allowance_spent_may_be_sent_again(codec):
    assert outcomes(*[zeros(4000, codec)] * 4) == ["taken", "taken", LATER, LATER]


def test_a_batch_that_could_never_fit_is_refused_for_good_and_nothing_is_expanded_after_it():
    assert outcomes(zeros(10_000), zeros(1), zeros(20_000, NONE)) == ["MESSAGE_TOO_LARGE", LATER, "taken"]
    assert outcomes(zeros(1), zeros(4000), max_decompressed_bytes=3000) == ["taken", "MESSAGE_TOO_LARGE"]


def test_a_batch_that_turns_out_corrupt_is_not_expanded_for_free():
    sound = zeros(9000, GZIP)
    cut_short = altered(sound, sound[HEADER_BYTES:-4])
    assert outcomes(cut_short, cut_short) == ["CORRUPT_MESSAGE", LATER]
