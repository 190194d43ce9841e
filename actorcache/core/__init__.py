"""The cache's state and its structures. Nothing here does I/O or reads a clock."""
