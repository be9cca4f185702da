"""What `klamm cluster` and `klamm reassign` share: showing a plan, asking, and running it."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from klamm.cli.output import DRY_RUN, agreed, note, print_json, print_table, progress, say, warn_of
from klamm.client.admin.admin import Admin
from klamm.client.types import TopicPartition
from klamm.ops import wording
from klamm.ops.gaps import Gaps
from klamm.ops.moves import running
from klamm.ops.moves.layout import Layout, read_layout
from klamm.ops.moves.planning import Assignment
from klamm.ops.moves.running import Move, below_min_insync
from klamm.ops.moves.throttles import clear_throttles, throttled_topics


@dataclass(frozen=True, slots=True)
class Options:
    # Bytes a second. Below 1 there is no limit.
    throttle: int
    yes: bool
    dry_run: bool
    no_wait: bool
    as_json: bool


class Run:
    """Call `agree`, and if it says so `carry_out`. Then `report`."""

    def __init__(self, admin: Admin, layout: Layout, wanted: Assignment, options: Options) -> None:
        self.moves = running.moves_to(admin, layout, wanted)
        self._admin = admin
        self._layout = layout
        self._wanted = wanted
        self._options = options
        self._is_finished = False

    def agree(self) -> bool:
        """Show the plan and ask. False for a dry run."""
        options = self._options
        if not self.moves:
            return not options.dry_run
        _warn_of_few_replicas(self._admin, self.moves)
        return agreed(
            self._show, "Go ahead?", yes=options.yes, dry_run=options.dry_run, as_json=options.as_json
        )

    def carry_out(self, elect: Collection[TopicPartition]) -> None:
        admin, moves, options = self._admin, self.moves, self._options
        sys.stdout.flush()
        try:
            if moves:
                running.start(admin, self._layout, moves, options.throttle if options.throttle > 0 else None)
                if options.no_wait:
                    return
                self._follow()
            clear_up(admin, self._wanted, [move.partition for move in moves])
            _, refusals = running.elect(admin, read_layout(admin), elect)
        except KeyboardInterrupt:
            note(
                "The brokers go on with the moves that were started. Run this again to finish and to clear "
                "the throttles, or stop them with `klamm reassign cancel`."
            )
            raise
        if refusals:
            note(f"Preferred leaders that are not in sync yet: {len(refusals)}. See `klamm cluster elect`.")
        self._is_finished = True

    def report(self, **more: object) -> None:
        is_applied = not self._options.dry_run
        if self._options.as_json:
            moves = [
                {"topic": topic, "partition": index, "from": origin, "to": target, "size_bytes": size}
                for (topic, index), origin, target, size, _ in self.moves
            ]
            print_json({"moves": moves, **more, "applied": is_applied, "finished": self._is_finished})
        elif not self.moves:
            say("Nothing needs to move.")
        elif not is_applied:
            say(DRY_RUN)
        elif self._is_finished:
            say("Done.")
        else:
            say("Started. Run this again without --no-wait to follow the moves, and to clear the throttles.")

    def _follow(self) -> None:
        missing: list[int] = []
        with progress("Moving", 1) as show:
            for now in running.follow(self._admin, self.moves):
                show(now.share)
                if now.missing and now.missing != missing:
                    note(f"Some moves wait for {wording.brokers(now.missing)} to come back.")
                missing = now.missing

    def _show(self) -> None:
        moves, throttle = self.moves, self._options.throttle
        print_table(
            ("topic", "partition", "from", "to", "size", "state"),
            (
                (
                    *m.partition,
                    m.origin,
                    m.target,
                    wording.size(m.size),
                    "under way" if m.is_under_way else "new",
                )
                for m in moves
            ),
        )
        say()
        _show_brokers(self._layout, moves)
        say()
        copies, size = sum(len(m.added) for m in moves), sum(m.size * len(m.added) for m in moves)
        pace = f"at up to {wording.size(throttle)}/s for each broker" if throttle > 0 else "unthrottled"
        say(f"Replicas to copy: {copies}" + (f" ({wording.size(size)}, {pace})" if copies else ""))
        say(f"Replicas to delete: {sum(len(move.removed) for move in moves)}")


def clear_up(admin: Admin, concerned: Iterable[TopicPartition], moved: Iterable[TopicPartition]) -> None:
    """Clear the throttles of what has just moved, and any that an earlier run left on these topics."""
    left = throttled_topics(admin, {partition.topic for partition in concerned})
    if not clear_throttles(admin, left | {partition.topic for partition in moved}):
        note("Other moves are under way, so the throttles that they need are left.")


def _warn_of_few_replicas(admin: Admin, moves: Sequence[Move]) -> None:
    gaps = Gaps()
    for topic, replicas, minimum in below_min_insync(admin, moves, gaps):
        note(
            f"Warning: {topic} will have {wording.counted(replicas, 'replica')}, below its "
            f"min.insync.replicas of {minimum}. acks=all will then wait for fewer copies, or on an older "
            "Kafka fail."
        )
    warn_of(gaps.reasons)


def _show_brokers(layout: Layout, moves: Sequence[Move]) -> None:
    def tally(assignment: Assignment, first: int | None) -> Counter[int]:
        return Counter(node for replicas in assignment.values() for node in replicas[:first])

    before = {**layout.assignment(), **{move.partition: move.origin for move in moves}}
    after = before | {move.partition: move.target for move in moves}
    columns = [(tally(before, first), tally(after, first)) for first in (None, 1)]
    print_table(
        ("broker", "replicas", "leaders"),
        ((node, *(f"{old[node]} -> {new[node]}" for old, new in columns)) for node in layout.nodes),
    )
