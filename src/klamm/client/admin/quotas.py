"""How much a user or a client may ask of each broker."""

from collections.abc import Mapping
from functools import partial
from typing import Final

from klamm.client.admin.core import AdminCore
from klamm.client.admin.results import Quota
from klamm.client.brokers import ANY
from klamm.client.retry import check
from klamm.protocol.messages import alter_client_quotas as alter
from klamm.protocol.messages import describe_client_quotas as describe

# As Kafka's tools print it. On the wire the default has no name.
DEFAULT: Final = "<default>"
# In the order of Quota's fields.
_ENTITY_TYPES: Final = ("user", "client-id", "ip")


class QuotaCalls(AdminCore):
    async def list_quotas(self, *, timeout: float | None = None) -> list[Quota]:
        """Every quota that is set."""
        return await self._retry("listing quotas", self._deadline(timeout), partial(self._quotas, ANY))

    async def alter_quota(
        self,
        limits: Mapping[str, float | None],
        *,
        user: str | None = None,
        client_id: str | None = None,
        ip: str | None = None,
        validate_only: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Change some limits, such as producer_byte_rate, and wait until every broker has them.

        A value of None removes one. The name "<default>" stands for all that have no quota of their own.
        """
        deadline, whose = self._deadline(timeout), (user, client_id, ip)
        entity = [
            alter.EntityData(kind, None if name == DEFAULT else name)
            for kind, name in zip(_ENTITY_TYPES, whose, strict=True)
            if name is not None
        ]
        if not entity:
            raise ValueError(f"Say whose quota it is: give user, client_id or ip, which may be {DEFAULT!r}.")
        values = {key: None if value is None else float(value) for key, value in limits.items()}
        changes = [alter.OpData(key, value or 0.0, remove=value is None) for key, value in values.items()]
        request = alter.AlterClientQuotasRequest([alter.EntryData(entity, changes)], validate_only)

        async def attempt() -> None:
            for result in (await self._ask_controller(alter.API, request)).entries:
                check(result.error_code, "Changing a quota", result.error_message)

        async def is_current(node_id: int) -> bool:
            quotas = await self._quotas(node_id)
            held = next((q.limits for q in quotas if (q.user, q.client_id, q.ip) == whose), {})
            return all(held.get(key) == value for key, value in values.items())

        await self._retry("changing a quota", deadline, attempt)
        if not validate_only:
            await self._await_everywhere(deadline, is_current)

    async def _quotas(self, node_id: int) -> list[Quota]:
        response = await self._brokers.ask(node_id, describe.API, describe.DescribeClientQuotasRequest())
        check(response.error_code, "Listing quotas", response.error_message)
        quotas = []
        for entry in response.entries or ():
            named = {e.entity_type: DEFAULT if e.entity_name is None else e.entity_name for e in entry.entity}
            user, client_id, ip = map(named.get, _ENTITY_TYPES)
            quotas.append(Quota(user, client_id, ip, dict(sorted((v.key, v.value) for v in entry.values))))
        return sorted(quotas, key=lambda q: (q.ip or "", q.user or "", q.client_id or ""))
