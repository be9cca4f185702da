"""confluent-kafka commits a consumer's positions in a transaction, under both group protocols."""

from contextlib import closing

import pytest
from confluent_kafka import Producer

from tests.support.topics import (
    TIMEOUT,
    client_config,
    committed_offsets,
    create_topic,
    new_consumer,
    numbered_records,
    produce,
)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_positions_count_only_if_their_transaction_commits(broker, topic_name, protocol):
    create_topic(broker, topic_name)
    produce(broker, topic_name, numbered_records(2))
    producer = Producer(client_config(broker, {"transactional.id": topic_name}))
    producer.init_transactions(TIMEOUT)
    with closing(new_consumer(broker, topic_name, {"group.protocol": protocol})) as consumer:
        consumer.subscribe([topic_name])
        for end in (producer.commit_transaction, producer.abort_transaction):
            assert consumer.poll(TIMEOUT).error() is None
            producer.begin_transaction()
            positions = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata(), TIMEOUT)
            end(TIMEOUT)
            # librdkafka asks for stable offsets, so this waits for the marker.
            assert committed_offsets(broker, topic_name, topic_name) == {0: 1}
