"""SQLite or Redis behind memory, shared by the workers that name the same one."""
