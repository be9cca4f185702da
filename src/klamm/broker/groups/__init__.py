"""The group coordinator: who belongs to each consumer group, and how far it has read."""
