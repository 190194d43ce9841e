"""The results and settings that every contender gets."""

from datetime import date
from typing import Any

LOOPS = ("asyncio", "trio")
TOOL = "search"
LARGE = "large"  # The query whose answer is 1 MB.
TTL = 3600
CAPACITY = 10_000


def text(label: str) -> str:
    size = 1_000_000 if label.startswith(LARGE) else 2000
    return f"{label}: {'a line of what the search found. ' * (size // 32)}"[:size]


def one_text(query: str) -> dict[str, Any]:
    """An MCP result of 2 KB as JSON, nearly all of it one string."""
    return {"content": [{"type": "text", "text": text(query)}], "isError": False}


def many_fields(query: str) -> dict[str, Any]:
    """An MCP result of 2 KB as JSON, in 25 records of 5 fields."""
    records = [
        {"id": n, "title": f"Result {n}", "path": f"/doc/{n}.md", "score": n / 8, "open": n < 9}
        for n in range(100, 125)
    ]
    return {"content": [], "structuredContent": {"query": query, "hits": records}, "isError": False}


def dated(query: str) -> dict[str, Any]:
    """The same, with a date in each record, which JSON has no type for."""
    result = many_fields(query)
    for record in result["structuredContent"]["hits"]:
        record["added"] = date(2026, 1, 1 + record["id"] % 28)
    return result
