"""Framed connections, for clients and brokers alike."""
