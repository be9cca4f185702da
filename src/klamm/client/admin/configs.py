"""The settings of topics and brokers."""

from collections.abc import Iterable, Mapping
from typing import Final

from klamm.client.admin.core import AdminCore, Outcomes, names
from klamm.client.admin.results import ConfigEntry
from klamm.client.brokers import ANY
from klamm.client.retry import check
from klamm.errors import UnknownTopicOrPartition
from klamm.protocol.messages import alter_configs as legacy
from klamm.protocol.messages import describe_configs
from klamm.protocol.messages import incremental_alter_configs as incremental
from klamm.protocol.settings import as_text

_TOPIC: Final = 2
_BROKER: Final = 4
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_SOURCES: Final = {
    1: "DYNAMIC_TOPIC_CONFIG",
    2: "DYNAMIC_BROKER_CONFIG",
    3: "DYNAMIC_DEFAULT_BROKER_CONFIG",
    4: "STATIC_BROKER_CONFIG",
    5: "DEFAULT_CONFIG",
}

Config = dict[str, ConfigEntry]
Settings = Mapping[str, object]


class ConfigCalls(AdminCore):
    async def describe_topic_config(self, topic: str, *, timeout: float | None = None) -> Config:
        """Every setting of a topic, by name."""
        return (await self._describe_configs(ANY, _TOPIC, [topic], timeout)).only()

    async def describe_topic_configs(
        self, topics: Iterable[str], *, timeout: float | None = None
    ) -> dict[str, Config]:
        """The settings of several topics, in one request."""
        return (await self._describe_configs(ANY, _TOPIC, names(topics, "topics"), timeout)).all()

    async def describe_broker_config(self, node_id: int | None, *, timeout: float | None = None) -> Config:
        """Every setting of a broker. For None, the defaults that were set for all brokers while running."""
        target, name = _broker(node_id)
        return (await self._describe_configs(target, _BROKER, [name], timeout)).only()

    async def alter_topic_config(
        self,
        topic: str,
        config: Settings | None = None,
        *,
        append: Settings | None = None,
        subtract: Settings | None = None,
        replace: bool = False,
        validate_only: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Change some settings, all or none. A value of None goes back to the default.

        `append` and `subtract` edit lists. With `replace`, all that `config` leaves out is reset too.
        """
        edits = _edits(config, append, subtract, replace)
        await self._alter_config(ANY, _TOPIC, topic, edits, replace, validate_only, timeout)

    async def alter_broker_config(
        self,
        node_id: int | None,
        config: Settings | None = None,
        *,
        append: Settings | None = None,
        subtract: Settings | None = None,
        replace: bool = False,
        validate_only: bool = False,
        timeout: float | None = None,
    ) -> None:
        """As `alter_topic_config`, for one running broker. For None, it sets the defaults of all brokers."""
        target, name = _broker(node_id)
        edits = _edits(config, append, subtract, replace)
        await self._alter_config(target, _BROKER, name, edits, replace, validate_only, timeout)

    async def _describe_configs(
        self, node_id: int, kind: int, resources: list[str], timeout: float | None
    ) -> Outcomes[str, Config]:
        outcomes = Outcomes[str, Config](resources, final=(UnknownTopicOrPartition,))

        async def ask(pending: list[str]) -> None:
            wanted = [describe_configs.DescribeConfigsResource(kind, name, None) for name in pending]
            request = describe_configs.DescribeConfigsRequest(wanted)
            for result in (await self._brokers.ask(node_id, describe_configs.API, request)).results:
                config = {
                    c.name: ConfigEntry(
                        c.name, c.value, _SOURCES.get(c.config_source, "UNKNOWN"), c.read_only, c.is_sensitive
                    )
                    for c in sorted(result.configs, key=lambda c: c.name)
                }
                outcomes.settle(result.resource_name, config, result.error_code, result.error_message)

        return await self._collect("describing settings", self._deadline(timeout), outcomes, ask)

    async def _alter_config(
        self,
        node_id: int,
        kind: int,
        name: str,
        edits: list[incremental.AlterableConfig],
        replace: bool,
        validate_only: bool,
        timeout: float | None,
    ) -> None:
        subject = f"topic {name!r}" if kind == _TOPIC else f"broker {name}" if name else "all brokers"

        async def ask(name: str) -> None:
            result: legacy.AlterConfigsResourceResponse | incremental.AlterConfigsResourceResponse
            if replace:
                values = [legacy.AlterableConfig(e.name, e.value) for e in edits if e.value is not None]
                whole = legacy.AlterConfigsRequest(
                    [legacy.AlterConfigsResource(kind, name, values)], validate_only
                )
                (result,) = (await self._brokers.ask(node_id, legacy.API, whole)).responses
            else:
                resource = incremental.AlterConfigsResource(kind, name, edits)
                request = incremental.IncrementalAlterConfigsRequest([resource], validate_only)
                (result,) = (await self._brokers.ask(node_id, incremental.API, request)).responses
            check(result.error_code, f"Changing the settings of {subject}", result.error_message)

        outcomes = Outcomes[str, None]([name], final=(UnknownTopicOrPartition,))
        (
            await self._each(f"changing the settings of {subject}", self._deadline(timeout), outcomes, ask)
        ).only()


def _broker(node_id: int | None) -> tuple[int, str]:
    """Whom to ask, and about what. Only a broker itself knows its settings."""
    return (ANY, "") if node_id is None else (node_id, str(node_id))


def _edits(
    config: Settings | None, append: Settings | None, subtract: Settings | None, replace: bool
) -> list[incremental.AlterableConfig]:
    if replace and (append or subtract):
        raise ValueError("replace=True sets every value outright, so it takes neither append nor subtract.")
    return [
        incremental.AlterableConfig(key, _DELETE, None)
        if value is None and operation == _SET
        else incremental.AlterableConfig(key, operation, None if value is None else as_text(value))
        for operation, settings in ((_SET, config), (_APPEND, append), (_SUBTRACT, subtract))
        for key, value in (settings or {}).items()
    ]
