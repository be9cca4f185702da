"""What simulated users do to a cluster. Each workload has `run`, and may have `check` for the end."""
