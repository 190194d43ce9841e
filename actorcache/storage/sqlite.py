"""A storage in one SQLite file, which several processes on one machine may share."""

import glob
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from actorcache.storage import forking
from actorcache.storage.backend import JOURNAL, Change, Found, Get, Put, Reply, Request

T = TypeVar("T")

APPLICATION_ID = 0x41637443  # "ActC"
VERSION = 1
BUSY_TIMEOUT = 0.4
SWEEP_SLICE = 2000
UNUSED = 86_400  # Seconds after which an empty realm goes.

_REALM = "realm INTEGER NOT NULL REFERENCES realms ON DELETE CASCADE"
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    """CREATE TABLE realms (id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, generation TEXT,
        head INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, used REAL)""",
    f"""CREATE TABLE records (id INTEGER PRIMARY KEY, {_REALM}, key TEXT, born REAL, ends REAL,
        size INTEGER, data BLOB, UNIQUE (realm, key))""",
    "CREATE INDEX records_by_end ON records (realm, ends)",
    """CREATE TABLE tags (realm INTEGER, tag TEXT, record INTEGER REFERENCES records
        ON DELETE CASCADE, PRIMARY KEY (realm, tag, record)) WITHOUT ROWID""",
    "CREATE INDEX tags_by_record ON tags (record)",
    f"CREATE TABLE journal ({_REALM}, position INTEGER, event TEXT, PRIMARY KEY (realm, position))",
    f"CREATE TABLE intents ({_REALM}, id TEXT, ends REAL, event TEXT, PRIMARY KEY (realm, id))",
    f"""CREATE TABLE leases ({_REALM}, key TEXT, worker TEXT, head INTEGER, ends REAL,
        PRIMARY KEY (realm, key)) WITHOUT ROWID""",
    """CREATE TRIGGER added AFTER INSERT ON records
        BEGIN UPDATE realms SET bytes = bytes + new.size WHERE id = new.realm; END""",
    """CREATE TRIGGER removed AFTER DELETE ON records
        BEGIN UPDATE realms SET bytes = bytes - old.size WHERE id = old.realm; END""",
)


class Sqlite:
    def __init__(self, path: str, wall_clock: Callable[[], float] = time.time) -> None:
        self.name = os.path.abspath(os.path.expanduser(path))
        self._wall_clock = wall_clock

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["_Connection"]:
        connection = _Connection(self.name, self._wall_clock)
        try:
            yield connection
        finally:
            with anyio.move_on_after(BUSY_TIMEOUT, shield=True):
                await connection.close()


class _Connection:
    """Works in threads, one at a time, since a disk can hang."""

    def __init__(self, path: str, wall_clock: Callable[[], float]) -> None:
        self._path, self._wall_clock = path, wall_clock
        self._file: _File | None = None
        self._limiter = anyio.CapacityLimiter(1)  # The host's own threads may all be taken.

    async def exchange(self, realm: str, request: Request) -> Reply:
        return await self._with_file(partial(_File.exchange, name=realm, request=request))

    async def realms(self) -> list[str]:
        return await self._with_file(
            lambda file: [n for (n,) in file.run("SELECT name FROM realms")]
        )

    async def scrub(self) -> None:
        await self._with_file(_File.scrub)

    async def close(self) -> None:
        if self._file is not None:
            await to_thread.run_sync(
                forking.no_fork()(self._file.close), abandon_on_cancel=True, limiter=self._limiter
            )

    async def _with_file(self, function: Callable[["_File"], T]) -> T:
        @forking.no_fork()
        def work() -> tuple[_File, T]:
            opened = file
            if opened is not None and opened.must_reopen():
                opened.close()
                opened = None
            opened = opened or _File(self._path, self._wall_clock)
            try:
                return opened, function(opened)
            except BaseException:
                opened.close()
                raise

        # A thread that is given up on keeps the file to itself.
        file, self._file = self._file, None
        self._file, result = await to_thread.run_sync(
            work, abandon_on_cancel=True, limiter=self._limiter
        )
        return result


class _File:
    def __init__(self, path: str, wall_clock: Callable[[], float]) -> None:
        self._path, self._wall_clock = path, wall_clock
        Path(path).parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        status = os.stat(path)
        if not os.path.isfile(path):
            raise sqlite3.DatabaseError("it is not a file")
        self._inode, self._durable = status.st_ino, True
        if status.st_size and os.path.exists(_beside(path, "-wal")):
            # On closing, a connection that may write would move that log into a foreign file.
            uri = f"{Path(path).as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, timeout=BUSY_TIMEOUT, uri=True)) as reader:
                _check_format(reader)
        self._db = sqlite3.connect(
            path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        self.run, self._closed = self._db.execute, False
        forking.files.add(self)
        try:
            self._prepare(is_new=not status.st_size)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        self._db.close()

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.close()

    def _prepare(self, is_new: bool) -> None:
        """Nothing is written to a file that is not empty until it is known to be ours."""
        if is_new:
            os.chmod(self._path, 0o600)
            self.run("BEGIN IMMEDIATE")
            if not self._one("SELECT count(*) FROM sqlite_master")[0]:
                # Workers on a deleted file may still hold its index, which would pass for ours.
                Path(_beside(self._path, "-shm")).unlink(missing_ok=True)
                for statement in _SCHEMA:
                    self.run(statement)
            self.run("COMMIT")
        _check_format(self._db)
        # SQLite does not wait for a lock here, and workers often start together.
        for left in reversed(range(20)):
            try:
                self.run("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                if not left:
                    raise
                time.sleep(BUSY_TIMEOUT / 40)
        for pragma in "foreign_keys = ON", "journal_size_limit = 16777216", "synchronous = FULL":
            self.run(f"PRAGMA {pragma}")
        self.run(
            "PRAGMA fullfsync = ON"
        )  # On macOS, a plain fsync leaves data in the disk's cache.

    def must_reopen(self) -> bool:
        """Workers on a file that was deleted would not hear of those on the new one."""
        try:
            return self._closed or os.stat(self._path).st_ino != self._inode
        except FileNotFoundError:
            return True

    def scrub(self) -> None:
        """Deleted rows linger in free pages and in the write-ahead log, so both are rewritten."""
        self.run("VACUUM")
        if self._one("PRAGMA wal_checkpoint(TRUNCATE)")[0]:
            raise sqlite3.OperationalError("a reader keeps the write-ahead log from being emptied")

    def exchange(self, name: str, request: Request) -> Reply:
        # A power cut may lose an entry, but must not lose what outdated one.
        durable = bool(request.changes or request.intents)
        if durable != self._durable:
            self._durable = durable
            self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        writes = durable or request.puts or request.withdrawn or request.leases or request.sweep
        for begin in ("BEGIN IMMEDIATE",) if writes else ("BEGIN", "BEGIN IMMEDIATE"):
            self.run(begin)
            reply = self._exchange(name, request, may_write=begin != "BEGIN")
            self.run("COMMIT")
            if reply is not None:
                return reply
        raise AssertionError("an exchange that may write has a reply")

    def _exchange(self, name: str, request: Request, may_write: bool) -> Reply | None:
        run, now = self.run, self._wall_clock()
        row = self._one("SELECT id, generation, head FROM realms WHERE name = ?", name)
        if row is None:
            if not may_write:
                return None
            insert = "INSERT INTO realms (name, generation, used) VALUES (?, ?, ?)"
            row = run(insert, (name, new := os.urandom(8).hex(), now)).lastrowid, new, 0
        realm, generation, head = row
        accepted, dropped = (generation, head) == (request.generation, request.head), 0
        if accepted and request.puts:
            self._put(realm, request.puts, request.max_bytes, now)
        for change in request.changes:
            dropped, head = dropped + self._delete(realm, change), head + 1
            run("INSERT INTO journal VALUES (?, ?, ?)", (realm, head, change.event))
        if request.changes or request.sweep:
            run("UPDATE realms SET head = ?, used = ? WHERE id = ?", (head, now, realm))
            run("DELETE FROM journal WHERE realm = ? AND position <= ?", (realm, head - JOURNAL))
        for id, seconds, event in request.intents:
            run("REPLACE INTO intents VALUES (?, ?, ?, ?)", (realm, id, now + seconds, event))
        for id in request.withdrawn:
            run("DELETE FROM intents WHERE realm = ? AND id = ?", (realm, id))
        for key, seconds in request.leases:
            mine = "WHERE realm = ? AND key = ? AND worker = ?"
            if seconds:
                run(
                    f"UPDATE leases SET ends = ? {mine}",
                    (now + seconds, realm, key, request.worker),
                )
            elif accepted:
                run(f"DELETE FROM leases {mine}", (realm, key, request.worker))
        found = []
        for get in request.gets:
            if (one := self._get(realm, head, get, request.worker, now, may_write)) is None:
                return None
            found.append(one)
        if request.sweep:
            self._sweep(now)
        events: list[str] | None = None
        if generation == request.generation and head - JOURNAL <= request.head <= head:
            since = "SELECT event FROM journal WHERE realm = ? AND position > ? ORDER BY position"
            events = (
                [e for (e,) in run(since, (realm, request.head))] if head > request.head else []
            )
        intents = run("SELECT id, ends <= ?, event FROM intents WHERE realm = ?", (now, realm))
        return Reply(generation, head, events, accepted, dropped, intents.fetchall(), found)

    def _put(self, realm: int, puts: list[Put], max_bytes: int, now: float) -> None:
        for put in puts:
            self.run("DELETE FROM records WHERE realm = ? AND key = ?", (realm, put.key))
            if put.life > 0 and put.size <= max_bytes:
                row = realm, put.key, now - put.age, now + put.life, put.size, put.data
                id = self.run("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
                tags = [(realm, tag, id) for tag in put.tags]
                self._db.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?, ?)", tags)
        soonest = "SELECT id FROM records WHERE realm = ? ORDER BY ends LIMIT 1"
        while self._one("SELECT bytes FROM realms WHERE id = ?", realm)[0] > max_bytes:
            if not self.run(f"DELETE FROM records WHERE id = ({soonest})", (realm,)).rowcount:
                break

    def _delete(self, realm: int, change: Change) -> int:
        if change.everything:
            return self.run("DELETE FROM records WHERE realm = ?", (realm,)).rowcount
        unless = [change.unless] if change.unless else []
        within = [value for tag in change.within + unless for value in (realm, tag)]
        has = "EXISTS (SELECT 1 FROM tags WHERE realm = ? AND tag = ? AND record = records.id)"
        also = f" AND {has}" * len(change.within) + f" AND NOT {has}" * len(unless)
        tests: list[tuple[str, tuple[str, ...]]] = [("tag = ?", (tag,)) for tag in change.tags]
        tests += [
            (
                "tag >= ? AND tag < ? AND tag GLOB ?",
                (parts[0], parts[0] + "\x7f", "*".join(map(glob.escape, parts))),
            )
            for parts in change.patterns
        ]
        if change.spare:
            between = "tag > ? AND tag < ?"
            tests += [(between, ("rules:", change.spare)), (between, (change.spare, "rules;"))]
        return sum(
            self.run(
                "DELETE FROM records WHERE id IN "
                f"(SELECT record FROM tags WHERE realm = ? AND {test}){also}",
                (realm, *values, *within),
            ).rowcount
            for test, values in tests
        )

    def _get(
        self, realm: int, head: int, get: Get, worker: str, now: float, may_write: bool
    ) -> Found | None:
        # A record from the future means that the clock was set back, so its age is unknown.
        live = """SELECT data, ?3 - born FROM records
            WHERE realm = ?1 AND key = ?2 AND born <= ?3 AND ends > ?3"""
        data, age = self._one(live, realm, get.key, now) or (None, 0.0)
        if not get.lease or (data is not None and age < get.fresh):
            return Found(data, age, None)
        held = "SELECT head FROM leases WHERE realm = ? AND key = ? AND worker != ? AND ends > ?"
        if lease := self._one(held, realm, get.key, worker, now):
            return Found(data, age, lease[0])
        if not may_write:
            return None
        row = realm, get.key, worker, head, now + get.lease
        self.run("REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", row)
        return Found(data, age, None)

    def _sweep(self, now: float) -> None:
        """In every realm, since some have no worker any more."""
        ended = (
            "SELECT id FROM records WHERE realm IN (SELECT id FROM realms) AND ends <= ? LIMIT ?"
        )
        self.run(f"DELETE FROM records WHERE id IN ({ended})", (now, SWEEP_SLICE))
        self.run("DELETE FROM leases WHERE ends <= ?", (now,))
        self.run("DELETE FROM realms WHERE bytes = 0 AND used < ?", (now - UNUSED,))

    def _one(self, query: str, *values: Any) -> Any:
        rows = self.run(query, values).fetchall()
        return rows[0] if rows else None


def _check_format(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchall() != [(APPLICATION_ID,)]:
        raise sqlite3.DatabaseError("the file is not actorcache's; it is left as it is")
    [(version,)] = db.execute("PRAGMA user_version").fetchall()
    if version != VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}; this release reads {VERSION}")


def _beside(path: str, suffix: str) -> str:
    return os.path.realpath(path) + suffix
