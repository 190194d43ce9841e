"""Each module here is a suite: its `rows()` measures, and yields `bench.table.Row`s."""
