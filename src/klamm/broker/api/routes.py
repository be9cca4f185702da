"""The one place that says which APIs are served, by what, and what each needs of its caller.

Every declared version of each API is served.
"""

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
from klamm.broker.api.guards import groups as group_rules
from klamm.broker.api.guards import needs
from klamm.broker.api.guards import records as record_rules
from klamm.broker.api.guards import topics as topic_rules
from klamm.broker.api.guards import transactions as transaction_rules
from klamm.broker.api.guards.gate import Gate, Rule
from klamm.broker.api.guards.rules import ANYONE, each, each_topic, whole
from klamm.broker.api.init_producer_id import handle_init_producer_id
from klamm.broker.api.list_offsets import handle_list_offsets, handle_offset_for_leader_epoch
from klamm.broker.api.log_dirs import handle_describe_log_dirs
from klamm.broker.api.produce import handle_produce
from klamm.broker.api.txn_offset_commit import handle_txn_offset_commit
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.acls import Operation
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
    # Under an authorizer a request passes these, in this order, on its way to the handler.
    rules: tuple[Rule, ...]


# By API key. A broker is handed its routes, so that `klamm.testing` can put faults in front of handlers.
Routes = Mapping[int, Route]


def _route(
    api: Api[RequestT, ResponseT], handle: Handler[RequestT, ResponseT], rule: Rule, *more: Rule
) -> Route:
    """Exists so that mypy checks each handler against its API, and that there is a rule."""
    return Route(api, handle, (rule, *more))


def guarded(routes: Routes, config: BrokerConfig) -> Routes:
    """The routes with their rules moved into their handlers. Without an authorizer, the same routes."""
    if not config.authorizer_class_name:
        return routes
    return {key: route._replace(handle=_behind_rules(route), rules=()) for key, route in routes.items()}


def _behind_rules(route: Route) -> Handler[Any, Any]:
    def through(rule: Rule, inner: Handler[Any, Any], broker: Services, request: Any, call: Call) -> Any:
        return rule.apply(Gate(route.api, rule.needs, inner, broker, call), request)

    handle = route.handle
    for rule in reversed(route.rules):
        handle = partial(through, rule, handle)
    return handle


_IS_MEMBER: Final = whole(needs.READ_GROUP, "group_id")
_OWNS_TRANSACTION: Final = whole(needs.WRITE_TRANSACTION, "transactional_id")


_ROUTES: Final = [
    _route(sasl_handshake.API, sasl.handle_sasl_handshake, ANYONE),
    _route(sasl_authenticate.API, sasl.handle_sasl_authenticate, ANYONE),
    _route(produce.API, handle_produce, record_rules.produce),
    _route(fetch.API, handle_fetch, record_rules.fetch),
    _route(list_offsets.API, handle_list_offsets, each(needs.DESCRIBE_TOPIC, "topics", "name")),
    _route(
        offset_for_leader_epoch.API,
        handle_offset_for_leader_epoch,
        each(needs.DESCRIBE_TOPIC, "topics", "topic", unless=needs.CLUSTER_ACTION),
    ),
    _route(delete_records.API, handle_delete_records, each(needs.DELETE_TOPIC, "topics", "name")),
    _route(init_producer_id.API, handle_init_producer_id, transaction_rules.init_producer_id),
    _route(
        add_partitions_to_txn.API, transactions.handle_add_partitions_to_txn, transaction_rules.add_partitions
    ),
    _route(add_offsets_to_txn.API, transactions.handle_add_offsets_to_txn, _OWNS_TRANSACTION, _IS_MEMBER),
    _route(
        txn_offset_commit.API,
        handle_txn_offset_commit,
        _OWNS_TRANSACTION,
        _IS_MEMBER,
        each_topic(needs.READ_TOPIC),
    ),
    _route(end_txn.API, transactions.handle_end_txn, _OWNS_TRANSACTION),
    _route(
        write_txn_markers.API,
        transactions.handle_write_txn_markers,
        whole(needs.CLUSTER_ACTION, unless=needs.ALTER_CLUSTER),
    ),
    _route(
        describe_transactions.API,
        transaction_admin.handle_describe_transactions,
        each(needs.DESCRIBE_TRANSACTION, "transactional_ids"),
        transaction_rules.enrolled_topics,
    ),
    _route(
        list_transactions.API, transaction_admin.handle_list_transactions, transaction_rules.list_transactions
    ),
    _route(describe_log_dirs.API, handle_describe_log_dirs, whole(needs.DESCRIBE_CLUSTER)),
    _route(describe_producers.API, handle_describe_producers, each(needs.READ_TOPIC, "topics", "name")),
    _route(metadata.API, cluster.handle_metadata, topic_rules.metadata, topic_rules.cluster_operations),
    _route(describe_cluster.API, cluster.handle_describe_cluster, topic_rules.cluster_operations),
    _route(
        describe_topic_partitions.API,
        cluster.handle_describe_topic_partitions,
        topic_rules.describe_topic_partitions,
    ),
    _route(
        create_topics.API,
        topics.handle_create_topics,
        each(needs.CREATE_TOPIC, "topics", "name", unless=needs.CREATE_IN_CLUSTER),
        topic_rules.created_settings,
    ),
    _route(delete_topics.API, topics.handle_delete_topics, topic_rules.delete_topics),
    _route(create_partitions.API, topics.handle_create_partitions, each(needs.ALTER_TOPIC, "topics", "name")),
    _route(
        describe_configs.API,
        configs.handle_describe_configs,
        topic_rules.settings(Operation.DESCRIBE_CONFIGS),
    ),
    _route(alter_configs.API, configs.handle_alter_configs, topic_rules.settings(Operation.ALTER_CONFIGS)),
    _route(
        incremental_alter_configs.API,
        configs.handle_incremental_alter_configs,
        topic_rules.settings(Operation.ALTER_CONFIGS),
    ),
    _route(
        alter_partition_reassignments.API,
        reassignments.handle_alter_partition_reassignments,
        whole(needs.ALTER_CLUSTER),
    ),
    _route(
        list_partition_reassignments.API,
        reassignments.handle_list_partition_reassignments,
        whole(needs.DESCRIBE_CLUSTER),
    ),
    _route(unregister_broker.API, reassignments.handle_unregister_broker, whole(needs.ALTER_CLUSTER)),
    _route(elect_leaders.API, handle_elect_leaders, whole(needs.ALTER_CLUSTER)),
    _route(find_coordinator.API, handle_find_coordinator, group_rules.find_coordinator),
    _route(join_group.API, membership.handle_join_group, _IS_MEMBER),
    _route(sync_group.API, membership.handle_sync_group, _IS_MEMBER),
    _route(heartbeat.API, membership.handle_heartbeat, _IS_MEMBER),
    _route(leave_group.API, membership.handle_leave_group, _IS_MEMBER),
    _route(
        consumer_group_heartbeat.API, handle_consumer_group_heartbeat, _IS_MEMBER, group_rules.subscription
    ),
    _route(
        consumer_group_describe.API,
        handle_consumer_group_describe,
        each(needs.DESCRIBE_GROUP, "group_ids"),
        group_rules.assignments,
        group_rules.group_operations,
    ),
    _route(offset_commit.API, offsets.handle_offset_commit, _IS_MEMBER, each_topic(needs.READ_TOPIC)),
    _route(offset_fetch.API, offsets.handle_offset_fetch, group_rules.offset_fetch),
    _route(
        offset_delete.API,
        offsets.handle_offset_delete,
        whole(needs.DELETE_GROUP, "group_id"),
        each(needs.READ_TOPIC, "topics", "name"),
    ),
    _route(list_groups.API, group_admin.handle_list_groups, group_rules.list_groups),
    _route(
        describe_groups.API,
        group_admin.handle_describe_groups,
        each(needs.DESCRIBE_GROUP, "groups"),
        group_rules.group_operations,
    ),
    _route(delete_groups.API, group_admin.handle_delete_groups, each(needs.DELETE_GROUP, "groups_names")),
    _route(describe_acls.API, acls.handle_describe_acls, whole(needs.DESCRIBE_CLUSTER)),
    _route(create_acls.API, acls.handle_create_acls, whole(needs.ALTER_CLUSTER)),
    _route(delete_acls.API, acls.handle_delete_acls, whole(needs.ALTER_CLUSTER)),
    _route(
        describe_client_quotas.API,
        quotas.handle_describe_client_quotas,
        whole(needs.DESCRIBE_CLUSTER_CONFIGS),
    ),
    _route(alter_client_quotas.API, quotas.handle_alter_client_quotas, whole(needs.ALTER_CLUSTER_CONFIGS)),
    _route(
        describe_user_scram_credentials.API,
        credentials.handle_describe_user_scram_credentials,
        whole(needs.DESCRIBE_CLUSTER),
    ),
    _route(
        alter_user_scram_credentials.API,
        credentials.handle_alter_user_scram_credentials,
        whole(needs.ALTER_CLUSTER),
    ),
]
_SERVED: Final = advertised([api_versions.API, *(route.api for route in _ROUTES)])

ROUTES: Final = {
    route.api.key: route
    for route in [_route(api_versions.API, partial(handle_api_versions, _SERVED), ANYONE), *_ROUTES]
}
