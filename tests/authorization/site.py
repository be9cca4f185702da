"""A secured broker as these tests use it: users of their own, ACLs, and things to protect."""

import uuid
from contextlib import ExitStack

from msgspec import Struct
from msgspec.structs import asdict, astuple

from klamm.broker.metadata.acls import ANY, CLUSTER_NAME, Operation, Pattern, Permission, Resource
from klamm.broker.metadata.image import Acl
from klamm.net.sasl import salt_password
from klamm.protocol.messages import (
    alter_user_scram_credentials,
    create_acls,
    delete_acls,
    describe_acls,
)
from tests.broker.security.wires import connect, log_in
from tests.support.waiting import wait_until

MECHANISM = "SCRAM-SHA-256"
TOPIC_DENIED, GROUP_DENIED, CLUSTER_DENIED, TRANSACTION_DENIED = DENIALS = (29, 30, 31, 53)


def unique(word):
    return f"{word}-{uuid.uuid4().hex[:12]}"


def allow(user, operation, resource, name=CLUSTER_NAME, pattern=Pattern.LITERAL, host="*"):
    return Acl(resource, name, pattern, f"User:{user}", host, operation, Permission.ALLOW)


def deny(*args, **options):
    return Acl(*astuple(allow(*args, **options))[:-1], Permission.DENY)


def allow_all(user, prefix):
    kinds = (Resource.TOPIC, Resource.GROUP, Resource.TRANSACTIONAL_ID)
    return [allow(user, Operation.ALL, kind, prefix, Pattern.PREFIXED) for kind in kinds]


def upsertion(user, mechanism=1, iterations=4096):
    name = "SCRAM-SHA-512" if mechanism == 2 else MECHANISM
    salted = salt_password(name, "secret", b"salt", 4096)
    return alter_user_scram_credentials.ScramCredentialUpsertion(user, mechanism, iterations, b"salt", salted)


def values_of(value, *fields):
    """What the fields of those names hold, at any depth of a response."""
    if isinstance(value, list):
        return [found for item in value for found in values_of(item, *fields)]
    if not isinstance(value, Struct):
        return []
    own = asdict(value)
    return [own[name] for name in fields if name in own] + values_of(list(own.values()), *fields)


def errors_in(response):
    return [code for code in values_of(response, "error_code", "partition_error_code") if code]


class Site(ExitStack):
    """`admin` is a super user's connection. The ACLs that are added through it go when it closes."""

    def __init__(self, secured):
        super().__init__()
        self.secured = secured
        self.admin = self.connect("PLAINTEXT")

    def connect(self, listener="SASL_PLAINTEXT"):
        return self.enter_context(connect(self.secured, listener))

    def new_user(self, name):
        """Returns a connection on which the user has logged in."""
        request = alter_user_scram_credentials.AlterUserScramCredentialsRequest([], [upsertion(name)])
        assert not errors_in(self.admin.call(alter_user_scram_credentials.API, 0, request))
        return wait_until(lambda: self.log_in(name), "the user to be known", interval=0.05)

    def log_in(self, name):
        wire = self.connect()
        return None if log_in(wire, MECHANISM, name, "secret").error_code else wire

    def acls(self):
        request = describe_acls.DescribeAclsRequest(ANY, None, ANY, None, None, ANY, ANY)
        resources = self.admin.call(describe_acls.API, 3, request).resources
        return {Acl(*astuple(each)[:3], *astuple(entry)) for each in resources for entry in each.acls}

    def add(self, *acls):
        request = create_acls.CreateAclsRequest([create_acls.AclCreation(*astuple(acl)) for acl in acls])
        assert not errors_in(self.admin.call(create_acls.API, 3, request))
        self.callback(self._delete, acls)
        wait_until(lambda: self.acls().issuperset(acls), "the ACLs")

    def remove(self, *acls):
        self._delete(acls)
        wait_until(lambda: self.acls().isdisjoint(acls), "the ACLs to go")

    def _delete(self, acls):
        request = delete_acls.DeleteAclsRequest([delete_acls.DeleteAclsFilter(*astuple(acl)) for acl in acls])
        assert not errors_in(self.admin.call(delete_acls.API, 3, request))
