"""Moving replicas between brokers. `planning` decides without I/O, and `running` carries it out."""
