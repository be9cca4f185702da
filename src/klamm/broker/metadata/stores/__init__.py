"""Where the metadata log is kept. Every store meets the contract in `contract.py`."""
