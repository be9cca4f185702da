"""Kafka's wire protocol: message declarations, and one codec that reads and writes them all."""
