from klamm.protocol.messages import describe_producers
from klamm.protocol.messages.describe_producers import DescribeProducersRequest, TopicRequest
from tests.support.wire import batch_of, now_ms


def test_each_producer_is_described_by_its_last_batch(both, topic_name):
    both.create_topic(topic_name, 2)
    now = now_ms()

    def scenario(wire):
        for producer, epoch, sequence in [(7, 0, 0), (7, 0, 2), (8, 0, 0), (8, 3, 0)]:
            options = {"producer_id": producer, "producer_epoch": epoch, "base_sequence": sequence}
            wire.produce(topic_name, batch_of(b"a", b"b", timestamp=now + sequence, **options))
        topics = [
            TopicRequest(topic_name, [0, 1, 2, -1]),
            TopicRequest("absent", [0]),
            TopicRequest("a b", [0]),
        ]
        response = wire.call(describe_producers.API, 0, DescribeProducersRequest(topics))
        response.topics[0].partitions[0].active_producers.sort(key=lambda producer: producer.producer_id)
        return response

    described = both.agree(scenario).topics[0].partitions[0].active_producers
    assert [(found.producer_epoch, found.last_sequence) for found in described] == [(0, 3), (3, 1)]
