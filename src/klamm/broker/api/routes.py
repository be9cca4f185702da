"""The one place that says which APIs are served, and by what. Every declared version of each is."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from klamm.broker.api import (
    acls,
    cluster,
    configs,
    credentials,
    group_admin,
    membership,
    offsets,
    quotas,
    reassignments,
    sasl,
    topics,
    transaction_admin,
    transactions,
)
from klamm.broker.api.api_versions import advertised, handle_api_versions
from klamm.broker.api.consumer_groups import handle_consumer_group_describe, handle_consumer_group_heartbeat
from klamm.broker.api.context import Call, Services
from klamm.broker.api.delete_records import handle_delete_records
from klamm.broker.api.describe_producers import handle_describe_producers
from klamm.broker.api.elect_leaders import handle_elect_leaders
from klamm.broker.api.fetch import handle_fetch
from klamm.broker.api.find_coordinator import handle_find_coordinator
from klamm.broker.api.init_producer_id import handle_init_producer_id
from klamm.broker.api.list_offsets import handle_list_offsets, handle_offset_for_leader_epoch
from klamm.broker.api.log_dirs import handle_describe_log_dirs
from klamm.broker.api.produce import handle_produce
from klamm.broker.api.txn_offset_commit import handle_txn_offset_commit
from klamm.protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    alter_client_quotas,
    alter_configs,
    alter_partition_reassignments,
    alter_user_scram_credentials,
    api_versions,
    consumer_group_describe,
    consumer_group_heartbeat,
    create_acls,
    create_partitions,
    create_topics,
    delete_acls,
    delete_groups,
    delete_records,
    delete_topics,
    describe_acls,
    describe_client_quotas,
    describe_cluster,
    describe_configs,
    describe_groups,
    describe_log_dirs,
    describe_producers,
    describe_topic_partitions,
    describe_transactions,
    describe_user_scram_credentials,
    elect_leaders,
    end_txn,
    fetch,
    find_coordinator,
    heartbeat,
    incremental_alter_configs,
    init_producer_id,
    join_group,
    leave_group,
    list_groups,
    list_offsets,
    list_partition_reassignments,
    list_transactions,
    metadata,
    offset_commit,
    offset_delete,
    offset_fetch,
    offset_for_leader_epoch,
    produce,
    sasl_authenticate,
    sasl_handshake,
    sync_group,
    txn_offset_commit,
    unregister_broker,
    write_txn_markers,
)
from klamm.protocol.schema import Api, RequestT, ResponseT

# A handler answers at once, or with None for no answer, or later. A future that it returns is cancelled if
# the client goes away. A coroutine is not, so that it never stops halfway through a change.
Handler = Callable[[Services, RequestT, Call], ResponseT | Awaitable[ResponseT] | None]


class Route(NamedTuple):
    api: Api[Any, Any]
    handle: Handler[Any, Any]


# By API key. A broker is handed its routes, so that `klamm.testing` can put faults in front of handlers.
Routes = Mapping[int, Route]


def _route(api: Api[RequestT, ResponseT], handle: Handler[RequestT, ResponseT]) -> Route:
    """Exists so that mypy checks each handler against its API."""
    return Route(api, handle)


_ROUTES: Final = [
    _route(sasl_handshake.API, sasl.handle_sasl_handshake),
    _route(sasl_authenticate.API, sasl.handle_sasl_authenticate),
    _route(produce.API, handle_produce),
    _route(fetch.API, handle_fetch),
    _route(list_offsets.API, handle_list_offsets),
    _route(offset_for_leader_epoch.API, handle_offset_for_leader_epoch),
    _route(delete_records.API, handle_delete_records),
    _route(init_producer_id.API, handle_init_producer_id),
    _route(add_partitions_to_txn.API, transactions.handle_add_partitions_to_txn),
    _route(add_offsets_to_txn.API, transactions.handle_add_offsets_to_txn),
    _route(txn_offset_commit.API, handle_txn_offset_commit),
    _route(end_txn.API, transactions.handle_end_txn),
    _route(write_txn_markers.API, transactions.handle_write_txn_markers),
    _route(describe_transactions.API, transaction_admin.handle_describe_transactions),
    _route(list_transactions.API, transaction_admin.handle_list_transactions),
    _route(describe_log_dirs.API, handle_describe_log_dirs),
    _route(describe_producers.API, handle_describe_producers),
    _route(metadata.API, cluster.handle_metadata),
    _route(describe_cluster.API, cluster.handle_describe_cluster),
    _route(describe_topic_partitions.API, cluster.handle_describe_topic_partitions),
    _route(create_topics.API, topics.handle_create_topics),
    _route(delete_topics.API, topics.handle_delete_topics),
    _route(create_partitions.API, topics.handle_create_partitions),
    _route(describe_configs.API, configs.handle_describe_configs),
    _route(alter_configs.API, configs.handle_alter_configs),
    _route(incremental_alter_configs.API, configs.handle_incremental_alter_configs),
    _route(alter_partition_reassignments.API, reassignments.handle_alter_partition_reassignments),
    _route(list_partition_reassignments.API, reassignments.handle_list_partition_reassignments),
    _route(unregister_broker.API, reassignments.handle_unregister_broker),
    _route(elect_leaders.API, handle_elect_leaders),
    _route(find_coordinator.API, handle_find_coordinator),
    _route(join_group.API, membership.handle_join_group),
    _route(sync_group.API, membership.handle_sync_group),
    _route(heartbeat.API, membership.handle_heartbeat),
    _route(leave_group.API, membership.handle_leave_group),
    _route(consumer_group_heartbeat.API, handle_consumer_group_heartbeat),
    _route(consumer_group_describe.API, handle_consumer_group_describe),
    _route(offset_commit.API, offsets.handle_offset_commit),
    _route(offset_fetch.API, offsets.handle_offset_fetch),
    _route(offset_delete.API, offsets.handle_offset_delete),
    _route(list_groups.API, group_admin.handle_list_groups),
    _route(describe_groups.API, group_admin.handle_describe_groups),
    _route(delete_groups.API, group_admin.handle_delete_groups),
    _route(describe_acls.API, acls.handle_describe_acls),
    _route(create_acls.API, acls.handle_create_acls),
    _route(delete_acls.API, acls.handle_delete_acls),
    _route(describe_client_quotas.API, quotas.handle_describe_client_quotas),
    _route(alter_client_quotas.API, quotas.handle_alter_client_quotas),
    _route(describe_user_scram_credentials.API, credentials.handle_describe_user_scram_credentials),
    _route(alter_user_scram_credentials.API, credentials.handle_alter_user_scram_credentials),
]
_SERVED: Final = advertised([api_versions.API, *(route.api for route in _ROUTES)])

ROUTES: Final = {
    route.api.key: route
    for route in [_route(api_versions.API, partial(handle_api_versions, _SERVED)), *_ROUTES]
}
