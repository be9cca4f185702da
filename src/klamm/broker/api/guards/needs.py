"""The rights that requests need."""

from typing import Final

from klamm.broker.metadata.acls import Operation, Resource
from klamm.broker.security.acl_index import Need

READ_TOPIC: Final = Need(Operation.READ, Resource.TOPIC)
WRITE_TOPIC: Final = Need(Operation.WRITE, Resource.TOPIC)
CREATE_TOPIC: Final = Need(Operation.CREATE, Resource.TOPIC)
DELETE_TOPIC: Final = Need(Operation.DELETE, Resource.TOPIC)
ALTER_TOPIC: Final = Need(Operation.ALTER, Resource.TOPIC)
DESCRIBE_TOPIC: Final = Need(Operation.DESCRIBE, Resource.TOPIC)
DESCRIBE_TOPIC_CONFIGS: Final = Need(Operation.DESCRIBE_CONFIGS, Resource.TOPIC)

READ_GROUP: Final = Need(Operation.READ, Resource.GROUP)
DELETE_GROUP: Final = Need(Operation.DELETE, Resource.GROUP)
DESCRIBE_GROUP: Final = Need(Operation.DESCRIBE, Resource.GROUP)

WRITE_TRANSACTION: Final = Need(Operation.WRITE, Resource.TRANSACTIONAL_ID)
DESCRIBE_TRANSACTION: Final = Need(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID)

CREATE_IN_CLUSTER: Final = Need(Operation.CREATE, Resource.CLUSTER)
DELETE_IN_CLUSTER: Final = Need(Operation.DELETE, Resource.CLUSTER)
ALTER_CLUSTER: Final = Need(Operation.ALTER, Resource.CLUSTER)
DESCRIBE_CLUSTER: Final = Need(Operation.DESCRIBE, Resource.CLUSTER)
ALTER_CLUSTER_CONFIGS: Final = Need(Operation.ALTER_CONFIGS, Resource.CLUSTER)
DESCRIBE_CLUSTER_CONFIGS: Final = Need(Operation.DESCRIBE_CONFIGS, Resource.CLUSTER)
IDEMPOTENT_WRITE: Final = Need(Operation.IDEMPOTENT_WRITE, Resource.CLUSTER)
# What brokers ask of each other.
CLUSTER_ACTION: Final = Need(Operation.CLUSTER_ACTION, Resource.CLUSTER)
