"""`klamm bench`: throughput and latency of any cluster, on a topic of its own."""

from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal

from typer import Option

from klamm.cli.arguments import AsJson, Bootstrap, CommandConfig, new_app
from klamm.cli.connecting import Target
from klamm.cli.output import note, print_json, print_table, progress, say
from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.streams import RAW_CONSUMER, RAW_PRODUCER, Compression, tune_for_bulk, unwind_on_termination
from klamm.cli.text import counted

if TYPE_CHECKING:
    from klamm import Admin, Consumer, TopicPartition
    from klamm.ops.bench import Latencies, Throughput

MIB: Final = 1024 * 1024
# Each takes 17 bytes while the phase runs, and more to be sorted.
MOST_TIMED_RECORDS: Final = 1_000_000

app = new_app()


@app.command()
def bench(
    seconds: Annotated[float, Option(metavar="S", min=0.01, max=3600, help="How long each phase sends.")] = 5,
    record_size: Annotated[
        int, Option(metavar="BYTES", min=8, max=64 * MIB, help="The size of a value.")
    ] = 100,
    rate: Annotated[
        int, Option(metavar="N", min=1, help="Records a second while latency is measured.")
    ] = 1000,
    max_mib: Annotated[
        int, Option(metavar="N", min=1, help="The most that each phase writes, in MiB.")
    ] = 512,
    partitions: Annotated[int, Option(metavar="N", min=1, max=10_000, help="Of the topic.")] = 6,
    replication_factor: Annotated[
        int | None, Option(metavar="N", min=1, max=2**15 - 1, help="Of the topic. Default: the cluster's")
    ] = None,
    acks: Annotated[Literal["all", "1", "0"] | None, Option(help="Who must answer. Default: all")] = None,
    compression: Compression = None,
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    command_config: CommandConfig = None,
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
        "record_size": record_size,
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
        f"Records of {setup['record_size']:,} bytes, {counted(setup['partitions'], 'partition')} of "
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
