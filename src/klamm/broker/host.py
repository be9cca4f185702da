"""All that a broker touches outside itself, so that a simulator can stand in for it."""

from random import Random

from msgspec import Struct

from klamm.broker.clock import Clock
from klamm.broker.disk import Disk
from klamm.net.network import Network


class Host(Struct, frozen=True):
    clock: Clock
    random: Random
    network: Network
    disk: Disk
