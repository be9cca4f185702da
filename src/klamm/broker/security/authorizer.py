"""Decides by the ACLs whether a principal may do something."""

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.log import MetadataLog


class Authorizer:
    def __init__(self, config: BrokerConfig, metadata: MetadataLog) -> None:
        self.is_enabled = bool(config.authorizer_class_name)
        self._metadata = metadata
