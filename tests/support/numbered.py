"""Records for confluent-kafka that hold the numbers 0, 1, 2, ..., so that each has one right place."""

PARTITIONS = 3


def partition_of(number):
    return number % PARTITIONS


def placement(message):
    """Where a delivered or consumed record is: its number, partition and offset."""
    return int(message.value()), message.partition(), message.offset()


def right_placements(count):
    return [(number, partition_of(number), number // PARTITIONS) for number in range(count)]


def assert_each_acknowledged_once(acknowledged, expected):
    """A report may lack its offset, where librdkafka inferred the success from that of a later batch."""
    assert len(acknowledged) == len(expected)
    wrong = [
        reported
        for reported, right in zip(sorted(acknowledged, key=lambda each: each[0]), expected, strict=True)
        if reported not in (right, (*right[:2], None))
    ]
    assert wrong == []
