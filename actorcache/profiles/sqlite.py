"""`mcp-server-sqlite`. It marks no tool as read-only, so only `--auto` caches its reads."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from actorcache.profiles.whereabouts import Whereabouts
from actorcache.rules.profile import Known, Profile
from actorcache.rules.validators import Dependency, Unsure, spellings

# SQL whose value is not in the file: chance, and the time, which a date with no argument takes too.
_VOLATILE = re.compile(
    r"random|\bnow\b|current_(date|time)|localtime|'utc'|'subsec|pragma_"
    r"|\b(date|time|datetime|julianday|unixepoch)\W*?\(\s*\)|\bstrftime\W*?\(\s*'[^']*'\s*\)",
    re.IGNORECASE,
)


def profile(server: Whereabouts) -> Profile:
    # It reports an error, a locked database too, as an answer that succeeds.
    read = Known(
        partial(_files, server),
        "the database's files",
        failure=r"\A(Database error|Error): ",
        is_slow=True,
    )
    reads = dict.fromkeys(["read_query", "list_tables", "describe_table"], read)
    return Profile("sqlite", reads, context=server.context("HOME"))


def _files(server: Whereabouts, arguments: Mapping[str, Any]) -> list[Dependency]:
    database = Path(spellings(_option(server), server.folder)[0].path).resolve(strict=True)
    log = Path(f"{database}-wal")
    # Readers make and remove an empty log, which says nothing of the data.
    has_log = log.exists() and log.stat().st_size > 0
    if "query" in arguments and _is_volatile(str(arguments["query"]), database, has_log):
        raise Unsure("changes by itself")
    files = [database, f"{database}-journal", *([log] if has_log else [])]
    return [Dependency(str(file)) for file in files]


def _option(server: Whereabouts) -> str:
    """The value of the last `--db-path`, whose name may be abbreviated."""
    path = "sqlite_mcp_server.db"
    for words, *_ in server.processes:
        for word, following in zip(words, [*words[1:], ""], strict=True):
            name, equals, value = word.partition("=")
            if len(name) > 2 and "--db-path".startswith(name):
                path = value if equals else following
    return path


def _is_volatile(query: str, database: Path, has_log: bool) -> bool:
    """Whether a query has `_VOLATILE` SQL, in itself or in a view that it may use."""
    # Without a log, this way of opening takes no lock and leaves no file behind.
    address = f"{database.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    with closing(sqlite3.connect(address, uri=True, timeout=0)) as connection:
        views = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'view'"))
    texts = [query]
    for text in texts:
        # A name with a quote in it is spelt otherwise in SQL, so such a view always counts.
        used = [n for n in views if n.lower() in text.lower() or re.search("[\"'`]", n)]
        texts += map(views.pop, used)
    return any(map(_VOLATILE.search, texts))
