"""Kafka's ACL tool and config tool against Klamm. Each call launches a JVM."""

import pytest

from klamm.broker.metadata.acls import Operation, Pattern, Resource
from tests.authorization.site import TOPIC_DENIED, allow, unique
from tests.support.kafka import run_tool
from tests.support.wire import batch_of

ACL_TOOL, CONFIG_TOOL = "org.apache.kafka.tools.AclCommand", "org.apache.kafka.tools.ConfigCommand"


@pytest.fixture
def tool(secured_klamm):
    servers = "--bootstrap-server", secured_klamm.servers("PLAINTEXT")
    return lambda name, *args: run_tool(name, *servers, *args).stdout


def test_the_acl_tool_grants_lists_and_revokes(klamm_site, tool, topic_name):
    user = unique("ann")
    wire = klamm_site.new_user(user)
    klamm_site.admin.create_topic(topic_name)
    prefix = topic_name[:-1]
    grant = (
        "--allow-principal",
        f"User:{user}",
        "--producer",
        "--topic",
        prefix,
        "--resource-pattern-type",
        "prefixed",
    )

    tool(ACL_TOOL, "--add", *grant)
    assert allow(user, Operation.WRITE, Resource.TOPIC, prefix, Pattern.PREFIXED) in klamm_site.acls()
    assert wire.produce(topic_name, batch_of(b"v")).error_code == 0
    listed = tool(ACL_TOOL, "--list", "--topic", topic_name, "--resource-pattern-type", "match")
    assert f"principal=User:{user}, host=*, operation=WRITE, permissionType=ALLOW" in listed

    tool(ACL_TOOL, "--remove", "--force", *grant)
    assert wire.produce(topic_name, batch_of(b"v")).error_code == TOPIC_DENIED


def test_the_config_tool_sets_and_shows_a_password_and_a_quota(klamm_site, tool):
    user = unique("ann")
    entity = "--entity-type", "users", "--entity-name", user

    tool(CONFIG_TOOL, "--alter", *entity, "--add-config", "SCRAM-SHA-256=[iterations=8192,password=secret]")
    assert klamm_site.log_in(user)
    tool(CONFIG_TOOL, "--alter", *entity, "--add-config", "producer_byte_rate=1048576")
    described = tool(CONFIG_TOOL, "--describe", *entity)
    assert "SCRAM-SHA-256=iterations=8192" in described
    assert "producer_byte_rate=1048576" in described
