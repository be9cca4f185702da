"""The broker's only way to its files, so that a simulator can stand in for the real disk."""

from klamm.broker.disk.interface import Disk, File
from klamm.broker.disk.local import LocalDisk

__all__ = ["Disk", "File", "LocalDisk"]
