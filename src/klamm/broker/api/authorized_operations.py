"""What a client may do to a resource, as the bit sets of KIP-430. Without an authorizer: everything."""

from enum import IntFlag
from typing import Final


class _Op(IntFlag):
    READ = 1 << 3
    WRITE = 1 << 4
    CREATE = 1 << 5
    DELETE = 1 << 6
    ALTER = 1 << 7
    DESCRIBE = 1 << 8
    CLUSTER_ACTION = 1 << 9
    DESCRIBE_CONFIGS = 1 << 10
    ALTER_CONFIGS = 1 << 11
    IDEMPOTENT_WRITE = 1 << 12


_COMMON: Final = _Op.DESCRIBE | _Op.DESCRIBE_CONFIGS | _Op.ALTER_CONFIGS

TOPIC_OPERATIONS: Final = int(_COMMON | _Op.READ | _Op.WRITE | _Op.CREATE | _Op.DELETE | _Op.ALTER)
GROUP_OPERATIONS: Final = int(_COMMON | _Op.READ | _Op.DELETE)
CLUSTER_OPERATIONS: Final = int(_COMMON | _Op.CREATE | _Op.ALTER | _Op.CLUSTER_ACTION | _Op.IDEMPOTENT_WRITE)
NOT_REQUESTED: Final = -(2**31)
