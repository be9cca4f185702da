"""Partitions on disk. Start reading at `log.py`; docs/storage.md describes the files."""
