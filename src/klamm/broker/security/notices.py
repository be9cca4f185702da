"""Logs what clients cause, at a bounded rate, so that they cannot fill the disk or bury the rest."""

import asyncio
import logging
from typing import Final

LINES_A_SECOND: Final = 10


class Notices:
    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._second_ends = 0.0
        self._count = 0

    def log(self, level: int, message: str, *args: object) -> None:
        loop = asyncio.get_running_loop()
        if loop.time() >= self._second_ends:
            if self._count > LINES_A_SECOND:
                message += f" ({self._count - LINES_A_SECOND:,} earlier lines of this kind were left out.)"
            self._second_ends, self._count = loop.time() + 1, 0
        self._count += 1
        if self._count <= LINES_A_SECOND:
            self._logger.log(level, message, *args)
