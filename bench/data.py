"""Public data sets, which the project does not carry."""

import os
from pathlib import Path

VARIABLE = "ACTORCACHE_DATA"


class Missing(Exception):
    pass


def find(pattern: str) -> list[Path]:
    """The files that match, anywhere under the folder that the variable names."""
    folder = os.environ.get(VARIABLE)
    if not folder or not (paths := sorted(Path(folder).rglob(pattern))):
        raise Missing(f"needs {pattern}: name its folder with --data or {VARIABLE}")
    return paths
