"""Compaction: of the records that share a key, a log keeps the latest.

cleaner   picks the next log to clean
plan      says whether a log is due, and how much of it may be cleaned
cleaning  one pass: maps the keys of the dirty records, then rewrites the segments up to there
verdicts  what becomes of each batch
source    reads the old segments
draft     writes a new one, and swaps it in
pace      keeps all this from delaying requests
"""
