"""Short forms of admin requests, and the way to compare answers whose order Kafka leaves to chance."""

from operator import attrgetter

from klamm.protocol.messages import create_topics, delete_topics, describe_configs
from klamm.protocol.messages.create_topics import CreatableReplicaAssignment, CreatableTopicConfig

TOPIC, BROKER = 2, 4
ABSENT_ID = bytes(range(1, 17))
ILLEGAL_NAMES = ["", ".", "..", "a b", "a/b", "../a", "zoë", "a\n", "x" * 250]


def by(field, items):
    return sorted(items, key=lambda item: str(attrgetter(field)(item)))


def codes(results):
    return [result.error_code for result in results]


def comparable(configs):
    """Sorted, and without the min.insync.replicas=1 that a new Kafka cluster sets for all its brokers."""
    for entry in configs:
        if (entry.name, entry.value, entry.config_source) == ("min.insync.replicas", "1", 3):
            entry.config_source = 5
            del getattr(entry, "synonyms", [])[:1]
    return by("name", configs)


def new_topic(name, partitions=1, factor=1, assignments=(), config=()):
    assigned = [CreatableReplicaAssignment(*pair) for pair in assignments]
    configs = [CreatableTopicConfig(*pair) for pair in config]
    return create_topics.CreatableTopic(name, partitions, factor, assigned, configs)


def create(wire, *topics, version=7, **fields):
    request = create_topics.CreateTopicsRequest(list(topics), **fields)
    results = by("name", wire.call(create_topics.API, version, request).topics)
    for result in results:
        result.configs = comparable(result.configs)
    return results


def delete(wire, *topics, version=6):
    """Each topic is a name, an id, or a pair of both."""
    request = delete_topics.DeleteTopicsRequest(timeout_ms=30_000)
    for topic in topics:
        if version < 6:
            request.topic_names.append(topic)
        else:
            pair = {str: (topic, bytes(16)), bytes: (None, topic), tuple: topic}[type(topic)]
            request.topics.append(delete_topics.DeleteTopicState(*pair))
    responses = wire.call(delete_topics.API, version, request).responses
    return by("name", by("error_code", responses))


def describe_settings(wire, *resources, keys=None, version=4, synonyms=False):
    """Each resource is a pair of its type and its name."""
    wanted = [describe_configs.DescribeConfigsResource(*resource, keys) for resource in resources]
    request = describe_configs.DescribeConfigsRequest(wanted, synonyms)
    results = wire.call(describe_configs.API, version, request).results
    for result in results:
        result.configs = comparable(result.configs)
    return by("resource_type", by("resource_name", results))
