"""The broker. `server.py` wires one together; everything here is internal."""
