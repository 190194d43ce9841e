"""Which answers are wrong. It knows only what the clients sent and what they were told."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from bench.soak.server import WRITES


class Checker:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self._written: Counter[tuple[str, str]] = Counter()

    def expect(self, id: int, user: str, tool: str, key: str) -> Callable[[dict[str, Any]], None]:
        """Call this just before a request is sent, and its result with the reply, if one comes."""
        oldest, sent = self._written[user, key], time.monotonic()
        self.counts["writes" if tool in WRITES else "reads"] += 1

        def judge(reply: dict[str, Any]) -> None:
            result = reply.get("result", {})
            row = result.get("structuredContent") or reply.get("error", {}).get("data")
            failed = "error" in reply or result.get("isError", False)
            self.counts["failures"] += failed
            fault = ""
            if reply["id"] != id or not row:
                fault = "a stray reply"
            elif (row["user"], row["tool"], row["key"]) != (user, tool, key):
                fault = "another call's answer"
            elif row["version"] < oldest:
                fault = f"an answer from before version {oldest}"
            elif (failed or tool in WRITES) and row["request"] != id:
                fault = "a reused failure or write"
            elif tool in WRITES:  # One that fails has changed its row too.
                self._written[user, key] = max(self._written[user, key], row["version"])
            else:
                self.counts["hits"] += row["answered"] < sent
            if fault:
                self.counts["wrong"] += 1
                self.faults.append(
                    f"{fault} to request {id}, {tool}({key}) by {user}: {row or reply}"
                )

        return judge
