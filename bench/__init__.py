"""Benchmarks of actorcache beside its peers: `python -m bench [SUITE...]`."""
