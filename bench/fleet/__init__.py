"""Loads on a shared storage. Each module has a `measure`, which gives named figures as text."""
