import shlex
import sys
from pathlib import Path

from bench.workload import TOOL, TTL


def command(upstream: list[str], folder: Path) -> list[str]:
    return [
        *(sys.executable, "-m", "toolcall_cache", "start", "--transport", "stdio"),
        *("--upstream", shlex.join(upstream), "--allowlist", TOOL, "--ttl", str(TTL)),
        *("--db", str(folder / "cache.db"), "--state-dir", str(folder)),
    ]
