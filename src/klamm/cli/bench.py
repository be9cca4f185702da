"""`klamm bench`: throughput and latency of any cluster, on a topic of its own."""

import math
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Any, Final

from click import Choice, FloatRange, IntRange, command, option

from klamm.cli.arguments import connection_options, json_option
from klamm.cli.connecting import Target
from klamm.cli.output import note, print_json, print_table, progress, say
from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.streams import (
    RAW_CONSUMER,
    RAW_PRODUCER,
    compression_option,
    tune_for_bulk,
    unwind_on_termination,
)
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm import Admin, Consumer, TopicPartition
    from klamm.ops.bench import Latencies, Throughput

MIB: Final = 1024 * 1024
# Each takes 17 bytes while the phase runs, and more to be sorted.
MOST_TIMED_RECORDS: Final = 1_000_000


@command()
@option(
    "--seconds",
    metavar="S",
    type=FloatRange(0.01, 3600),
    default=5,
    show_default=True,
    help="How long each phase sends.",
)
@option(
    "--record-size",
    metavar="BYTES",
    type=IntRange(8, 64 * MIB),
    default=100,
    show_default=True,
    help="The size of a value.",
)
@option(
    "--rate",
    metavar="N",
    type=IntRange(1),
    default=1000,
    show_default=True,
    help="Records a second while latency is measured.",
)
@option(
    "--max-mib",
    metavar="N",
    type=IntRange(1),
    default=512,
    show_default=True,
    help="The most that each phase writes, in MiB.",
)
@option(
    "--partitions", metavar="N", type=IntRange(1, 10_000), default=6, show_default=True, help="Of the topic."
)
@option(
    "--replication-factor",
    metavar="N",
    type=IntRange(1, 2**15 - 1),
    help="Of the topic. Default: the cluster's",
)
@option("--acks", type=Choice(["all", "1", "0"]), help="Who must answer. Default: all")
@compression_option
@json_option
@connection_options
def bench(
    seconds: float,
    record_size: int,
    rate: int,
    max_mib: int,
    partitions: int,
    replication_factor: int | None,
    acks: str | None,
    compression: str | None,
    as_json: bool,
    bootstrap: str | None,
    command_config: str | None,
) -> None:
    """Measure a cluster's throughput and latency.

    It creates a topic, writes to it and reads it as fast as it can, times records at a steady rate, and
    deletes the topic. The cluster's other clients will feel the load.

    \b
    Examples:
      klamm bench
      klamm bench --record-size 1000 --replication-factor 3 --rate 5000 --json
    """
    from klamm.ops import bench as measuring
    from klamm.protocol.codec import COMPILED

    if math.isnan(seconds):
        fail("--seconds takes a number.", WRONG_USAGE)
    most = max_mib * MIB // record_size
    if not most:
        fail(f"No record of {record_size:,} bytes fits in --max-mib {max_mib}. Raise that.", WRONG_USAGE)
    timed = max(min(round(rate * seconds), most, MOST_TIMED_RECORDS), 1)
    values = measuring.make_values(record_size)
    writing: dict[str, Any] = RAW_PRODUCER | {"transactional_id": None}
    if acks is not None:
        writing["acks"] = acks if acks == "all" else int(acks)
    if compression is not None:
        writing |= {"compression_type": compression, "compression_level": None}
    if not COMPILED:
        note(
            "This install of Klamm is not compiled, so the client, and not the cluster, sets the throughput."
        )

    tune_for_bulk()
    target = Target(bootstrap, command_config)
    unwind_on_termination()
    with target.admin() as admin, measuring.own_topic(admin, partitions, replication_factor) as topic:
        described = admin.describe_topic(topic).partitions
        chosen = [each.topic_partition for each in described]
        # A client that outlived the deletion must not bring the topic back.
        writing["allow_auto_create_topics"] = False
        with target.producer(writing) as producer:
            measuring.connect(producer, chosen, values[0])
            with _consumer_at_end(target, admin, chosen) as consumer:
                with progress("Producing", 1) as show:
                    produced = measuring.measure_producing(producer, topic, values, seconds, most, show)
                consumer.resume()
                with progress("Consuming", 1) as show:
                    consumed = measuring.measure_consuming(consumer, produced.records, record_size, show)
        with target.producer(writing, linger_ms=0) as producer:
            measuring.connect(producer, chosen, values[0])
            with _consumer_at_end(target, admin, chosen) as consumer, progress("Timing", 1) as show:
                consumer.resume()
                consumer.poll(timeout=0.2)
                latencies = measuring.measure_latency(producer, consumer, topic, values, rate, timed, show)
        options = producer._settings.options
    setup = {
        "record_size_bytes": record_size,
        "partitions": partitions,
        "replication_factor": len(described[0].replicas),
        "acks": "all" if options["acks"] == -1 else str(options["acks"]),
        "compression": options["compression_type"],
        "rate": rate,
        "timed_records": timed,
    }
    if as_json:
        results = {"produce": produced, "consume": consumed, **latencies._asdict()}
        print_json(setup | {name: asdict(result) for name, result in results.items()})
    else:
        _print(setup, produced, consumed, latencies)


def _consumer_at_end(
    target: Target, admin: "Admin", partitions: "list[TopicPartition]"
) -> "Consumer[Any, Any]":
    """Paused, so that it fetches nothing ahead of its phase."""
    alone = {"group_id": None, "group_instance_id": None, "enable_auto_commit": False}
    ends = admin.list_offsets(partitions)
    consumer = target.consumer(RAW_CONSUMER | alone | {"allow_auto_create_topics": False})
    consumer.assign(partitions)
    consumer.pause()
    for partition, end in ends.items():
        consumer.seek(partition, end)
    return consumer


def _print(
    setup: dict[str, Any], produced: "Throughput", consumed: "Throughput", latencies: "Latencies"
) -> None:
    say(
        f"Records of {setup['record_size_bytes']:,} bytes, {counted(setup['partitions'], 'partition')} of "
        f"{counted(setup['replication_factor'], 'replica')}, acks={setup['acks']}, "
        f"compression {setup['compression']}."
    )
    say()
    print_table(
        ["throughput", "records/s", "MB/s", "records"],
        [
            [
                name,
                f"{each.records_per_second:,.0f}",
                f"{each.bytes_per_second / 1e6:,.1f}",
                f"{each.records:,}",
            ]
            for name, each in (("produce", produced), ("consume", consumed))
        ],
    )
    say()
    print_table(
        [f"ms at {setup['rate']:,}/s", "p50", "p95", "p99", "p99.9", "max"],
        [
            [name, *(f"{ms:,.2f}" for ms in astuple(each))]
            for name, each in zip(("acknowledged", "end to end"), latencies, strict=True)
        ],
    )
