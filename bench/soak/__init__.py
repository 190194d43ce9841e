"""Minutes of mixed traffic through every proxy: no wrong answer, and nothing grows."""
