"""Decides by the ACLs whether a principal may do something, as Kafka's StandardAuthorizer does.

A super user may do everything. For others a denial wins over any permission, and without either the
answer is no, unless the resource has no ACL at all and allow.everyone.if.no.acl.found is set.
"""

import logging
import math
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import Acl, quoted
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.security.acl_index import AclIndex, Need

logger = logging.getLogger(__name__)

# A client that retries without a pause must not fill the disk.
DENIALS_LOGGED: Final = 20
DENIAL_SECONDS: Final = 10.0


class Authorizer:
    def __init__(self, config: BrokerConfig, metadata: MetadataLog) -> None:
        self.is_enabled = bool(config.authorizer_class_name)
        self.denials = DenialLog()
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

    def _current_index(self) -> AclIndex:
        acls = self._metadata.image.acls
        if acls is not self._indexed:
            self._indexed, self._index = acls, AclIndex(acls)
        return self._index


class DenialLog:
    def __init__(self) -> None:
        self._period_ends = -math.inf
        self._count = 0

    def note(self, principal: str, host: str, api: str, need: Need, name: str, now: float) -> None:
        if now >= self._period_ends:
            if self._count > DENIALS_LOGGED:
                logger.info("%d further denials were not logged.", self._count - DENIALS_LOGGED)
            self._period_ends, self._count = now + DENIAL_SECONDS, 0
        self._count += 1
        if self._count <= DENIALS_LOGGED:
            logger.info("Denied %s from %s %s %s, in %s.", quoted(principal), host, need, quoted(name), api)
