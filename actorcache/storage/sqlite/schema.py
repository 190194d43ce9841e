"""The file's tables. Those of revision 1 never change, since its workers may share the file."""

import sqlite3

from actorcache.storage.backend import CLOSED, PURGING, REVISION

APPLICATION_ID = 0x41637443  # "ActC"
VERSION = 1

_REALM = "realm INTEGER NOT NULL REFERENCES realms ON DELETE CASCADE"
FIRST = (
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
# The triggers number the intents of revision 1's workers too.
_SECOND = (
    "CREATE TABLE file (revision INTEGER, lag REAL, booted REAL, swept REAL)",
    "INSERT INTO file VALUES (2, 0, NULL, 0)",
    f"""CREATE TABLE purges ({_REALM}, tag TEXT, within TEXT, unless TEXT, newest INTEGER,
        cursor INTEGER, PRIMARY KEY (realm, tag, within, unless))""",
    """CREATE TABLE opened (number INTEGER PRIMARY KEY AUTOINCREMENT, realm INTEGER, id TEXT,
        UNIQUE (realm, id))""",
    "INSERT INTO opened SELECT NULL, realm, id FROM intents",
    "CREATE TABLE closed (number INTEGER PRIMARY KEY, realm INTEGER, id TEXT)",
    f"""CREATE TRIGGER opening AFTER INSERT ON intents WHEN new.id != '{PURGING}'
        BEGIN REPLACE INTO opened VALUES (NULL, new.realm, new.id); END""",
    f"""CREATE TRIGGER closing AFTER DELETE ON intents WHEN old.id != '{PURGING}' BEGIN
        DELETE FROM opened WHERE realm = old.realm AND id = old.id;
        INSERT INTO closed VALUES (NULL, old.realm, old.id);
        DELETE FROM closed WHERE number <= (SELECT max(number) FROM closed) - {CLOSED}; END""",
)


def check(db: sqlite3.Connection) -> None:
    """Raises DatabaseError unless this release may write to the file."""
    if db.execute("PRAGMA application_id").fetchall() != [(APPLICATION_ID,)]:
        raise sqlite3.DatabaseError("the file is not actorcache's; it is left as it is")
    [(version,)] = db.execute("PRAGMA user_version").fetchall()
    if version != VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}; this release reads {VERSION}")
    if (found := _revision(db)) > REVISION:
        raise sqlite3.DatabaseError(f"the file has revision {found}; this release reads {REVISION}")


def revise(db: sqlite3.Connection) -> None:
    """Bring a file up to this revision. No record is touched."""
    if _revision(db) < REVISION:
        db.execute("BEGIN IMMEDIATE")
        if _revision(db) < REVISION:  # Another worker may have been first.
            for statement in _SECOND:
                db.execute(statement)
        db.execute("COMMIT")


def _revision(db: sqlite3.Connection) -> int:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'file'").fetchall():
        return 1
    [(revision,)] = db.execute("SELECT revision FROM file").fetchall()
    return int(revision)
