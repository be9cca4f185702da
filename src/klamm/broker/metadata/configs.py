"""Which settings are in force, and where each comes from.

A topic's setting is the first that is found on the topic, among this broker's dynamic settings, among those
for all brokers, among those that the broker was started with, and in the defaults.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import dropwhile
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from klamm.broker.config.broker import (
    BROKER_SETTINGS,
    DYNAMIC_KEYS,
    OWN_SETTINGS,
    THROTTLES,
    BrokerConfig,
    as_topic_values,
)
from klamm.broker.config.settings import Setting
from klamm.broker.config.topic import TOPIC_SETTINGS, TopicConfig
from klamm.broker.config.values import TEXT, ConfigType, to_text
from klamm.broker.metadata.image import ALL_BROKERS, Image, Topic
from klamm.net.address import Address


class Source(IntEnum):
    """As DescribeConfigs numbers them."""

    TOPIC = 1
    THIS_BROKER = 2
    ALL_BROKERS = 3
    STATIC = 4
    DEFAULT = 5


class Synonym(NamedTuple):
    name: str
    value: str | None
    source: Source


class Described(NamedTuple):
    setting: Setting
    value: str | None
    source: Source
    # Every value that could apply, starting with the one that does.
    synonyms: Sequence[Synonym]
    read_only: bool = False


_Layers = Sequence[tuple[Source, Mapping[str, str]]]

_LIST: Final = TEXT._replace(type=ConfigType.LIST)
_SYNONYMS: Final = {
    key.name: [k.name for k in s.inherits] for s in TOPIC_SETTINGS.values() for key in s.inherits
}


def topic_config(config: BrokerConfig, image: Image, topic: Topic) -> TopicConfig:
    values: dict[str, Any] = {}
    for _, layer in reversed(_layers(config, image)):
        if layer:
            values |= as_topic_values(layer)
    for name, text in topic.config.items():
        # A newer broker of the same cluster may know more keys.
        if setting := TOPIC_SETTINGS.get(name):
            values[setting.attribute] = setting.parse(text)
    if "internal_segment_bytes" in values:
        values["segment_bytes"] = values["internal_segment_bytes"]
    if "min_insync_replicas" not in values:
        # With Kafka's default of 1, acks=all can mean a single copy.
        is_replicated = any(len(state.original or state.replicas) >= 3 for state in topic.partitions)
        values["min_insync_replicas"] = 2 if is_replicated else 1
    return TopicConfig(**values)


def describe_topic(config: BrokerConfig, image: Image, topic: Topic) -> list[Described]:
    public = {name: text for name, text in topic.config.items() if name != "internal.segment.bytes"}
    in_force = topic_config(config, image, replace(topic, config=public))
    layers = _layers(config, image)
    described = []
    for name, setting in TOPIC_SETTINGS.items():
        value = to_text(getattr(in_force, setting.attribute))
        synonyms = _synonyms(layers, setting.inherits[0].name) if setting.inherits else []
        if name in topic.config:
            value = to_text(setting.parse(topic.config[name]))
            synonyms.insert(0, Synonym(name, value, Source.TOPIC))
        elif synonyms and synonyms[0].source is Source.DEFAULT:
            synonyms[0] = synonyms[0]._replace(value=value)
        if value is not None:
            described.append(Described(setting, value, _source(synonyms), synonyms))
    return described


def describe_broker(config: BrokerConfig, image: Image) -> list[Described]:
    # Flags, and configs that were built in code, leave no key in `static`.
    own = {name: getattr(config, setting.attribute) for name, setting in OWN_SETTINGS.items()}
    changed = {
        name: to_text(value) or "" for name, value in own.items() if value != OWN_SETTINGS[name].default
    }
    layers = _layers(replace(config, static=changed | config.static), image)
    described = []
    for name, setting in BROKER_SETTINGS.items():
        synonyms = _synonyms(layers, name)
        if name in THROTTLES and not synonyms:
            continue
        # Tools compare the value as text, so FALSE must read false. Synonyms stay as they were typed.
        text = synonyms[0].value if synonyms else None
        value = None if text is None else to_text(setting.parse(text))
        described.append(Described(setting, value, _source(synonyms), synonyms, name not in DYNAMIC_KEYS))
    places = [
        (Setting("broker.id", OWN_SETTINGS["node.id"].kind, None), str(config.node_id)),
        (Setting("log.dirs", _LIST, None), config.data_dir),
        (Setting("listeners", _LIST, None), _listed({each.name: each.address for each in config.listeners})),
    ]
    if registration := image.brokers.get(config.node_id):
        addresses = {name: Address(each.host, each.port) for name, each in registration.endpoints.items()}
        places.append((Setting("advertised.listeners", _LIST, None), _listed(addresses)))
    for setting, text in places:
        synonyms = [Synonym(setting.name, text, Source.STATIC)]
        described.append(Described(setting, text, Source.STATIC, synonyms, read_only=True))
    return described


def _listed(addresses: Mapping[str, Address]) -> str:
    return ",".join(f"{name}://{address}" for name, address in addresses.items())


def describe_all_brokers(image: Image) -> list[Described]:
    """Only what was set for all brokers, without defaults."""
    return [
        Described(BROKER_SETTINGS[name], text, Source.ALL_BROKERS, [Synonym(name, text, Source.ALL_BROKERS)])
        for name, text in image.broker_configs.get(ALL_BROKERS, {}).items()
        if name in BROKER_SETTINGS
    ]


def _layers(config: BrokerConfig, image: Image) -> _Layers:
    return (
        (Source.THIS_BROKER, image.broker_configs.get(str(config.node_id), {})),
        (Source.ALL_BROKERS, image.broker_configs.get(ALL_BROKERS, {})),
        (Source.STATIC, config.static),
    )


def _synonyms(layers: _Layers, name: str) -> list[Synonym]:
    names = _SYNONYMS.get(name, [name])
    found = [Synonym(key, layer[key], source) for source, layer in layers for key in names if key in layer]
    defaults = (Synonym(key, to_text(BROKER_SETTINGS[key].default), Source.DEFAULT) for key in names)
    # To Kafka a throttle has no default: it is set, or it is absent.
    found += [default for default in defaults if default.value is not None and name not in THROTTLES]
    # Kafka's list starts at the key itself, so it is empty where only a coarser unit has a value.
    return list(dropwhile(lambda synonym: synonym.name != name, found))


def _source(synonyms: Sequence[Synonym]) -> Source:
    return synonyms[0].source if synonyms else Source.DEFAULT
