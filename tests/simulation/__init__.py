"""A deterministic simulator for the real broker code. See docs/simulation.md."""
