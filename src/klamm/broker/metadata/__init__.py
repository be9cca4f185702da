"""Cluster metadata: an ordered log of changes, the image that they add up to, and pure decisions on it."""
