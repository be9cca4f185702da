"""Klamm's clients. One asyncio core speaks the protocol; the blocking classes run it on a thread."""
