"""Versions, framing and order on a connection."""

import pytest

from klamm.protocol.codec import decode
from klamm.protocol.messages import api_versions, fetch, list_groups, produce
from klamm.protocol.messages.api_versions import ApiVersionsRequest, ApiVersionsResponse
from klamm.protocol.messages.describe_cluster import API as DESCRIBE_CLUSTER
from klamm.protocol.messages.describe_cluster import DescribeClusterRequest
from tests.support.wire import batch_of, fetch_request, now_ms, produce_request

HELLO = ApiVersionsRequest("wire", "1.0")
FEATURES = ("api_keys", "supported_features", "finalized_features_epoch", "finalized_features")


def raw(key, version, body=b""):
    frame = (
        key.to_bytes(2, signed=True) + version.to_bytes(2, signed=True) + (7).to_bytes(4) + b"\xff\xff" + body
    )
    return len(frame).to_bytes(4) + frame


def ranges(wire, version=4):
    return {
        api.api_key: (api.min_version, api.max_version)
        for api in wire.call(api_versions.API, version, HELLO).api_keys
    }


@pytest.mark.parametrize("version", api_versions.API.versions)
def test_every_served_api_has_exactly_kafkas_versions(both, version):
    ours, theirs = ranges(both.klamm, version), ranges(both.kafka, version)
    assert ours == {key: theirs[key] for key in ours}


def test_produce_is_advertised_from_version_0_and_old_clients_find_their_versions(both):
    served = ranges(both.klamm)
    # By API key, what librdkafka before 2.11.1 needs in range to turn its features on.
    needed = {
        0: [0, 3, 7],
        1: [4, 10],
        2: [1],
        8: [2],
        9: [1],
        10: [0],
        11: [0],
        12: [0],
        13: [0],
        14: [0],
        22: [0],
        23: [2],
    }
    assert all(served[key][0] <= version <= served[key][1] for key in needed for version in needed[key])


def test_a_newer_api_versions_request_is_answered_in_version_0_on_the_same_connection(both):
    def scenario(wire):
        wire.socket.sendall(raw(18, 99, b"\x00anything"))
        return wire.receive_frame(), wire.call(api_versions.API, 3, HELLO).error_code

    frame, then = both.agree(scenario)
    response = decode(ApiVersionsResponse, 0, frame, 4)
    assert (response.error_code, [api.api_key for api in response.api_keys], then) == (35, [18], 0)


@pytest.mark.parametrize("name", ["", "a b", "-a"])
def test_a_clients_software_name_is_checked(both, name):
    assert both.same(api_versions.API, 3, ApiVersionsRequest(name, "1")).error_code == 42


def test_a_client_that_reached_another_broker_than_it_meant_to_is_told(both):
    def scenario(wire):
        cluster = wire.call(DESCRIBE_CLUSTER, 0, DescribeClusterRequest())
        ours, node = cluster.cluster_id, cluster.brokers[0].broker_id
        meant = [(ours, node), (ours, node + 1), ("other", node), (ours, -1), (None, node)]
        return [wire.call(api_versions.API, 5, ApiVersionsRequest("wire", "1", *ids)) for ids in meant]

    assert [answer.error_code for answer in both.agree(scenario, ignore=FEATURES)] == [0, 129, 129, 42, 42]


MALFORMED = {
    "a negative length": b"\xff\xff\xff\xff",
    "a length of zero": bytes(4),
    "a length beyond the limit": (101 * 1024 * 1024).to_bytes(4),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "TLS": b"\x16\x03\x01\x02\x00\x01\x00",
    "half a header": b"\x00\x00\x00\x03\x00\x03\x00",
    "an unknown API": raw(9999, 0),
    "a negative API": raw(-1, 0),
    "a future version": raw(3, 99),
    "a negative version": raw(3, -1),
    "Produce version 2": raw(0, 2, b"\x00\x01" + bytes(8)),
    "no body": raw(3, 1),
    "an array longer than the request": raw(3, 1, b"\x7f\xff\xff\xff"),
    "a string longer than the request": raw(3, 1, b"\x00\x00\x00\x01\x7f\xffab"),
    "a null where none may be": raw(3, 0, b"\xff\xff\xff\xff"),
    "an endless varint": raw(3, 12, b"\x00" + b"\xff" * 20),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_request_closes_its_connection(both, fault):
    def scenario(wire):
        wire.socket.sendall(MALFORMED[fault])
        return wire.is_closed_by_broker()

    assert both.agree(scenario)


def test_requests_behind_a_parked_fetch_are_applied_and_answered_in_order(both, topic_name):
    both.create_topic(topic_name)
    batch = batch_of(b"v", timestamp=now_ms())

    def scenario(wire):
        requests = [
            (fetch.API, 12, fetch_request(topic_name, 0, max_wait_ms=200, min_bytes=1)),
            (produce.API, 12, produce_request(topic_name, batch)),
            (list_groups.API, 5, list_groups.ListGroupsRequest(["no such state"])),
            (produce.API, 12, produce_request(topic_name, batch)),
            (fetch.API, 12, fetch_request(topic_name, 0)),
        ]
        wire.socket.sendall(b"".join(wire.frame(*request) for request in requests))
        return [wire.receive() for _ in requests]

    parked, *_, last = both.agree(scenario)
    assert [answer.responses[0].partitions[0].high_watermark for answer in (parked, last)] == [0, 2]
