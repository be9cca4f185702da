"""A consumer, which reports every record, watermark and latest offset that it sees."""

from klamm import errors
from tests.simulation import requests
from tests.simulation.scheduler import Violation
from tests.support.wire import records_in


class Consumer:
    def __init__(self, run, client, history):
        self._run = run
        self._client = client
        self._history = history
        self._position = 0

    async def run(self):
        client, history = self._client, self._history
        while self._run.is_busy and not history.is_deleted:
            found = await client.leader_of(history.topic_id, history.index)
            # ListOffsets goes by name, so it could be answered for the next topic of that name.
            step = self._ask_for_latest if client.random.random() < 0.3 else self._fetch
            if found is None or not await step(*found):
                await client.doubt_leader(history.topic_id, history.index)
            elif client.random.random() < 0.5:
                await self._run.think(client.random)

    async def _ask_for_latest(self, leader, epoch):
        history, earlier = self._history, self._history.before_asking()
        answer = await requests.list_offset(
            self._client, leader, history.topic, history.index, requests.LATEST, epoch=epoch
        )
        if answer is None or answer.error_code:
            return False
        if history.topic not in self._run.reused_names:
            history.note_watermark(answer.offset, epoch, earlier, is_latest=True)
        return True

    async def _fetch(self, leader, epoch):
        history, earlier = self._history, self._history.before_asking()
        data = await requests.read(
            self._client,
            leader,
            history.topic_id,
            history.index,
            self._position,
            epoch=epoch,
            max_wait_ms=300,
            min_bytes=1,
        )
        if data is not None and data.error_code == errors.OffsetOutOfRange.code:
            return await self._skip_deleted(leader, epoch)
        if data is None or data.error_code:
            return False
        history.note_watermark(data.high_watermark, epoch, earlier, is_latest=False)
        for record in records_in(data.records):
            if record.offset >= self._position:
                if record.offset != self._position or record.offset >= data.high_watermark:
                    detail = f"{history} gave offset {record.offset} for {self._position}"
                    raise Violation("wrong record served", f"{detail}, below {data.high_watermark}")
                history.note_read(record.offset, record.value)
                self._position += 1
        return True

    async def _skip_deleted(self, leader, epoch):
        history = self._history
        first = await requests.list_offset(
            self._client, leader, history.topic, history.index, requests.EARLIEST, epoch=epoch
        )
        if first is None or first.error_code or history.topic in self._run.reused_names:
            return False
        if first.offset <= self._position or not history.is_trimmed:
            history.fail("read record lost", f"offset {self._position} of {history} is out of range")
        self._position = first.offset
        return True
