"""Feeds our parsers damaged input, and watches for crashes, hangs and runaway memory."""
