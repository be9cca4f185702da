"""Lets `python -m klamm` do what `klamm` does."""

from klamm.cli import main

main()
