"""Klamm beside Apache Kafka, in one run. docs/performance.md has the method and the figures."""
