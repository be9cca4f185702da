"""What clients were told about one partition. Each new answer is checked against all the earlier ones."""

from tests.simulation.scheduler import Violation


class History:
    def __init__(self, topic, topic_id, index, *, has_retention, is_promised=True):
        self.topic = topic
        self.topic_id = topic_id
        self.index = index
        self.has_retention = has_retention
        self.is_promised = is_promised
        # Set before anyone asks to delete the topic, or the records below an offset.
        self.is_deleted = False
        self.deletable_below = 0
        # By offset.
        self.acknowledged = {}
        self.read = {}
        # Values that a producer reported as certainly not written.
        self._refused = set()
        # All below this offset is known to be committed.
        self.committed_below = 0
        # By leader epoch: the highest watermark that was seen, and whether that leader has named its end.
        self.watermarks = {}
        self._has_named_end = set()

    def __str__(self):
        return f"{self.topic}-{self.index}"

    @property
    def is_trimmed(self):
        return self.has_retention or self.deletable_below > 0

    def fail(self, rule, detail):
        if self.is_promised:
            raise Violation(rule, detail)

    def note_acknowledged(self, offset, value):
        self._compare(offset, value, "is acknowledged")
        self.acknowledged[offset] = value

    def note_refused(self, value):
        self._refused.add(value)

    def note_read(self, offset, value):
        self._compare(offset, value, "is read")
        self.read[offset] = value

    def before_asking(self):
        """What a later answer is held to. Answers that overlap in time may arrive in any order."""
        return dict(self.watermarks), set(self._has_named_end)

    def note_watermark(self, offset, epoch, earlier, *, is_latest):
        """`is_latest` marks the answer of ListOffsets, as opposed to the watermark beside fetched records.

        As in Kafka, the latter can lag behind the last leader's until the new one has heard from its ISR.
        ListOffsets refuses to answer until then.
        """
        watermarks, has_named_end = earlier
        spans_leaders = is_latest or epoch in has_named_end
        for seen_in, seen in watermarks.items():
            if offset < seen and (seen_in == epoch or (seen_in < epoch and spans_leaders)):
                detail = f"{self} was at {seen} in epoch {seen_in}, and is at {offset} in epoch {epoch}"
                self.fail("high watermark fell", detail)
        self.watermarks[epoch] = max(offset, self.watermarks.get(epoch, 0))
        if is_latest:
            self._has_named_end.add(epoch)

    def check_against(self, log, start_offset):
        """`log` has the value at each offset that the partition holds in the end."""
        if start_offset > self.deletable_below and not self.has_retention:
            self.fail("acknowledged record lost", f"{self} starts at {start_offset}")
        for offset, value in log.items():
            self.note_read(offset, value)
            if value in self._refused:
                self.fail("refused record written", f"{self} has {value[:30]} at offset {offset}")
        for rule, known in (("acknowledged record lost", self.acknowledged), ("read record lost", self.read)):
            for offset, value in known.items():
                if offset >= start_offset and offset not in log:
                    self.fail(rule, f"{self} lacks {value[:30]} at offset {offset}")
        end = max(log, default=start_offset - 1) + 1
        if end < max(self.watermarks.values(), default=0):
            self.fail("high watermark fell", f"{self} ends at {end}, after {self.watermarks}")
        # A replica that starts after a deleted batch cannot know its retry, so only kept records count.
        self._check_sequences(log)

    def _compare(self, offset, value, how):
        self.committed_below = max(self.committed_below, offset + 1)
        for rule, known in (("acknowledged record lost", self.acknowledged), ("read record lost", self.read)):
            if known.get(offset, value) != value:
                detail = f"{value[:30]} {how} at offset {offset} of {self}, which held {known[offset][:30]}"
                self.fail(rule, detail)

    def _check_sequences(self, log):
        """A value begins with its producer's name and a rising number. Only idempotent ones are named."""
        seen, latest = set(), {}
        for offset, value in log.items():
            name, number, _ = value.split(b" ", 2)
            if name == b"-":
                continue
            if (name, number) in seen:
                self.fail("record duplicated", f"{self} has {value[:30]} again at offset {offset}")
            if int(number) < latest.get(name, 0) and not self.is_trimmed:
                self.fail("records reordered", f"{self} has {value[:30]} late, at offset {offset}")
            seen.add((name, number))
            latest[name] = int(number)
