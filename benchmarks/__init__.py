"""Races against other boosters. Run `python -m benchmarks --help`."""
