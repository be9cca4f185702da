"""Brokers inside somebody else's program: `klamm.Broker`, and the machinery of `klamm.testing.Cluster`."""
