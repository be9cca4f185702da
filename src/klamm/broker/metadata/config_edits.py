"""Decides on changes to the settings of topics and brokers."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from posixpath import abspath
from typing import NamedTuple

from msgspec.structs import replace

from klamm.broker.config.broker import BROKER_SETTINGS, CORDON, DYNAMIC_KEYS, BrokerConfig
from klamm.broker.config.settings import Setting, unknown_key
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.broker.config.values import INT16_MAX, ConfigType, split, to_text
from klamm.broker.metadata.changes import BrokerConfigSet, Change, TopicConfigSet, apply
from klamm.broker.metadata.configs import topic_config
from klamm.broker.metadata.elections import Policy, change_to, with_isr
from klamm.broker.metadata.image import ALL_BROKERS, Image, Topic
from klamm.errors import InvalidConfig, InvalidRequest


class Operation(IntEnum):
    """As IncrementalAlterConfigs numbers them."""

    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


class Edit(NamedTuple):
    name: str
    text: str = ""
    operation: Operation = Operation.SET


def check_topic_config(config: BrokerConfig, image: Image, topic: Topic) -> None:
    for name, text in topic.config.items():
        if name not in TOPIC_SETTINGS:
            raise unknown_key("topic setting", name, TOPIC_SETTINGS)
        if len(text.encode()) > INT16_MAX:
            raise InvalidConfig(f"The value of {name} is longer than the {INT16_MAX} bytes allowed.")
    topic_config(config, image, topic).check()


def alter_topic(
    config: BrokerConfig, image: Image, name: str, edits: Sequence[Edit], *, from_scratch: bool
) -> list[Change]:
    topic = image.topic(name)
    altered = replace(topic, config=_edited({} if from_scratch else topic.config, edits, TOPIC_SETTINGS))
    check_topic_config(config, image, altered)
    if altered == topic:
        return []
    return [TopicConfigSet(name, altered.config), *_forget_eligible_replicas(config, image, [altered])]


def alter_broker(
    config: BrokerConfig, image: Image, name: str, edits: Sequence[Edit], *, from_scratch: bool
) -> list[Change]:
    """`name` is this broker's id, or ALL_BROKERS."""
    before = image.broker_configs.get(name, {})
    after = _edited({} if from_scratch else before, edits, BROKER_SETTINGS)
    if read_only := [key for key in after if key not in DYNAMIC_KEYS]:
        raise InvalidRequest(
            f"Cannot change {read_only} on a running broker. Only replication throttles, {CORDON.name} and "
            "the defaults for topics, such as log.retention.ms, can be. Set other keys at start-up."
        )
    change = BrokerConfigSet(name, after)
    image = apply(image, [change])
    try:
        for key, text in after.items():
            BROKER_SETTINGS[key].parse(text)
        topic_config(config, image, Topic("", b"", ())).check()
    except InvalidConfig as error:
        # The code that Kafka gives for a broker, though not for a topic.
        raise InvalidRequest(str(error)) from None
    if name != ALL_BROKERS and "min.insync.replicas" in after:
        raise InvalidConfig("Brokers must agree on min.insync.replicas. Set it for all, or on a topic.")
    if after.get(CORDON.name) not in (None, before.get(CORDON.name)):
        _check_cordon(config, name, after[CORDON.name])
    if after == before:
        return []
    return [change, *_forget_eligible_replicas(config, image, image.topics.values())]


def _check_cordon(config: BrokerConfig, name: str, text: str) -> None:
    if name == ALL_BROKERS:
        raise InvalidRequest(f"Set {CORDON.name} on one broker, not on all.")
    # DescribeConfigs gives the one spelling, and DescribeLogDirs the other.
    if split(text) and text.strip() not in ("*", config.data_dir, abspath(config.data_dir)):
        raise InvalidRequest(f"{CORDON.name} takes * or this broker's directory, {config.data_dir!r}.")


def _edited(
    before: Mapping[str, str], edits: Sequence[Edit], settings: Mapping[str, Setting]
) -> dict[str, str]:
    after = dict(before)
    for name, text, operation in edits:
        if operation is Operation.SET:
            after[name] = text
        elif operation is Operation.DELETE:
            after.pop(name, None)
        elif name not in settings or settings[name].kind.type is not ConfigType.LIST:
            raise InvalidConfig(f"Cannot {operation.name} to {name!r}, which is not a list.")
        else:
            items = dict.fromkeys(split(after.get(name, to_text(settings[name].default) or "")))
            named = dict.fromkeys(split(text))
            kept = items | named if operation is Operation.APPEND else (i for i in items if i not in named)
            after[name] = ",".join(kept)
    return after


def _forget_eligible_replicas(config: BrokerConfig, image: Image, topics: Iterable[Topic]) -> list[Change]:
    """A replica is eligible only because nothing commits while the ISR is too small (KIP-966).

    Where a lower min.insync.replicas lets the ISR commit again, electing such a replica would lose records.
    """
    changes: list[Change] = []
    for topic in topics:
        policy = Policy.of(topic, image, config)
        for index, state in enumerate(topic.partitions):
            if state.elr or state.last_known_elr:
                changes += change_to(topic, index, with_isr(state, state.isr, policy))
    return changes
