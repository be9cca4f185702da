"""Decides by the ACLs whether a principal may do something, as Kafka's StandardAuthorizer does.

A super user may do everything. For others a denial wins over any permission, and without either the
answer is no, unless the resource has no ACL at all and allow.everyone.if.no.acl.found is set.
"""

import logging

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import Acl, quoted
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.security.acl_index import AclIndex, Need
from klamm.broker.security.notices import Notices

logger = logging.getLogger(__name__)


class Authorizer:
    def __init__(self, config: BrokerConfig, metadata: MetadataLog) -> None:
        self.is_enabled = bool(config.authorizer_class_name)
        self._denials = Notices(logger)
        self._metadata = metadata
        self._super_users = frozenset(filter(None, map(str.strip, config.super_users.split(";"))))
        self._allows_by_default = config.allow_everyone_if_no_acl_found
        self._indexed: tuple[Acl, ...] = ()
        self._index = AclIndex(())

    def allows(self, principal: str, host: str, need: Need, name: str) -> bool:
        if principal in self._super_users:
            return True
        verdict = self._current_index().verdict(principal, host, need, name)
        return self._allows_by_default if verdict is None else verdict

    def allows_some(self, principal: str, host: str, need: Need) -> bool:
        """Whether there could be any resource on which this is allowed."""
        # No ACL has an empty name, so that one stands for a resource that only wildcards cover.
        return self.allows(principal, host, need, "") or self._current_index().allows_some(
            principal, host, need
        )

    def log_denial(self, principal: str, host: str, need: Need, name: str, api: str) -> None:
        self._denials.log(
            logging.INFO, "Denied %s from %s %s %s, in %s.", quoted(principal), host, need, quoted(name), api
        )

    def _current_index(self) -> AclIndex:
        acls = self._metadata.image.acls
        if acls is not self._indexed:
            self._indexed, self._index = acls, AclIndex(acls)
        return self._index
