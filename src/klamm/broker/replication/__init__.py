"""The partitions on this broker: leading them, following them, and what counts as committed."""
