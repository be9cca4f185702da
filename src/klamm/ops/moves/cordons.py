"""Keeps new replicas off a broker, by cordoning all its directories (KIP-1066)."""

from typing import Final

from klamm.client.admin.admin import Admin
from klamm.ops.moves.layout import BROKER_SECONDS, Layout

CORDONED: Final = "cordoned.log.dirs"


def is_cordoned(admin: Admin, node: int) -> bool:
    config = admin.describe_broker_config(node, timeout=BROKER_SECONDS)

    def listed(key: str) -> set[str]:
        text = config[key].value if key in config else None
        return {item.strip() for item in (text or "").split(",")} - {""}

    cordoned = listed(CORDONED)
    return bool(cordoned) and ("*" in cordoned or cordoned >= (listed("log.dirs") or listed("log.dir")))


def cordon(admin: Admin, node: int) -> bool:
    """False if the broker is too old for that. Such a one would store the key, and pay it no heed."""
    if CORDONED not in admin.describe_broker_config(node):
        return False
    admin.alter_broker_config(node, {CORDONED: "*"})
    return True


def uncordon(admin: Admin, node: int) -> None:
    admin.alter_broker_config(node, {CORDONED: None})


def open_brokers(admin: Admin, layout: Layout) -> list[int]:
    """Those that can take new replicas, the emptiest first."""
    return layout.lightest_first(node for node in layout.up if not is_cordoned(admin, node))
