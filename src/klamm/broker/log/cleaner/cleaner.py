"""Cleans a broker's compacted logs, one at a time and the dirtiest first."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.cleaner.plan import Plan, is_too_old, plan_cleaning
from klamm.broker.log.log import Log
from klamm.errors import KafkaError, KafkaStorageError

logger = logging.getLogger(__name__)

LOGS_PER_SLICE: Final = 50
# After a failure a log sits out, for twice as long each time.
MAX_RETRY_SECONDS: Final = 3600


class Candidate(NamedTuple):
    log: Log
    high_watermark: Callable[[], int]
    # Tombstones and markers from this offset on must stay, because a replica has yet to copy them.
    purge_limit: Callable[[], int]


class Cleaner:
    def __init__(self, config: BrokerConfig, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        self._now = asyncio.get_running_loop().time

    async def clean(self, candidates: list[Candidate]) -> bool:
        """Clean each log that is due, once. True if one had more keys than the map could take."""
        due = []
        for count, candidate in enumerate(candidates, 1):
            plan = self._plan(candidate)
            if plan is not None:
                due.append((plan, candidate))
            if count % LOGS_PER_SLICE == 0:
                await asyncio.sleep(0)
        has_more = False
        for _, candidate in sorted(due, key=lambda entry: entry[0], reverse=True):
            # The log has not stood still while it waited for its turn.
            plan = self._plan(candidate)
            if plan is not None:
                has_more |= await self._clean(candidate, plan)
        return has_more

    def _plan(self, candidate: Candidate) -> Plan | None:
        log, now_ms = candidate.log, self._clock.wall_ms()
        if log.failure is not None or "compact" not in log.config.cleanup_policy:
            return None
        if log.cleaning_retry is not None and self._now() < log.cleaning_retry[0]:
            return None
        if is_too_old(log.contents.segments[-1], log, now_ms):
            # The log reports its own disk's troubles.
            with suppress(KafkaStorageError):
                log.roll()
        return plan_cleaning(log, candidate.high_watermark(), candidate.purge_limit(), now_ms)

    async def _clean(self, candidate: Candidate, plan: Plan) -> bool:
        # Many brokers never clean anything.
        from klamm.broker.log.cleaner.cleaning import Cleaning

        log, config, started = candidate.log, self._config, self._now()
        cleaning = Cleaning(
            log,
            map_bytes=config.log_cleaner_dedupe_buffer_size,
            bytes_per_second=config.log_cleaner_io_max_bytes_per_second,
        )
        try:
            is_done = await cleaning.run(plan.end_offset, candidate.purge_limit, self._clock.wall_ms())
        except KafkaError as error:
            if log.failure is None:
                _, waited = log.cleaning_retry or (0.0, config.log_cleaner_backoff_ms / 1000)
                wait = min(max(2 * waited, 1), MAX_RETRY_SECONDS)
                log.cleaning_retry = (self._now() + wait, wait)
                logger.error("Cannot compact %r, and will try again in %d s. %s", log.path, wait, error)
            return False
        if is_done:
            log.cleaning_retry = None
            logger.info(
                "Compacted %r up to offset %d in %.1f s. It now has %d bytes.",
                log.path,
                log.contents.compaction.clean_offset,
                self._now() - started,
                log.size,
            )
        return is_done and log.contents.compaction.clean_offset < plan.end_offset
