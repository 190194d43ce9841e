"""`--auto`, on a server that no profile knows. Each proxy is one conversation."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from actorcache.storage.usage import DAY, Usage
from tests.servers import HERE
from tests.stdio.client import ACTORCACHE, HASTY, LineClient, proxy_command, run, settle
from tests.stdio.conftest import loop  # noqa: F401

SERVER = [sys.executable, str(HERE / "unknown.py")]
# The evidence is timed by the wall clock, which each conversation sets forward.
LATER = "import time; from actorcache.storage.usage import Usage\n"
LATER += "Usage.__init__.__defaults__ = (lambda: time.time() + {},)\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "actorcache"


@pytest.fixture
def talk(tmp_path, loop):  # noqa: F811
    """Makes these calls in a new conversation, `minute` minutes from now. Returns their texts."""

    def talk(minute, *calls, options=()):
        program = [*HASTY[:2], LATER.format(minute * 60) + HASTY[2]]
        command = proxy_command(loop, ["--auto", *options], SERVER, program)
        client = LineClient(command, tmp_path).initialize()
        results = [client.request("tools/call", name=n, arguments=dict(*a)) for n, *a in calls]
        assert (client.close(), client.stderr) == (0, "")
        return [[block["text"] for block in result["content"]] for result in results]

    return talk


def hits(answers):
    return [len(texts) == 2 for texts in answers]


def test_a_steady_tool_hits_from_the_third_conversation_and_a_clock_or_a_poll_never(talk, home):
    calls = ["steady"], ["clock"], ["steady"], ["clock"]
    assert hits(talk(0, *calls)) == hits(talk(10, *calls)) == [False] * 4
    assert hits(third := talk(20, *calls)) == [True, False, False, False]
    assert third[0][0] == "the same" and "s old. Ask again for a fresh one" in third[0][1]
    assert {file.stat().st_mode & 0o777 for file in home.iterdir()} == {0o600}

    (server,) = json.loads(run([*ACTORCACHE, "stats", "--json"]).stdout)["totals"]
    assert (server["stats"]["hits"], server["stats"]["tools"]["clock"]["misses"]) == (1, 6)
    assert "unknown.py (last 7 days)" in run([*ACTORCACHE, "stats"]).stdout
    assert "cache.db: dropped 2 entries" in run([*ACTORCACHE, "clear"]).stdout
    assert hits(talk(30, ["steady"])) == [False]


def test_an_answer_is_served_no_older_than_answers_have_lasted(talk):
    """With no time between them, the two calls show only that an answer lasts for a moment."""
    talk(0, ["steady"], ["steady"])
    assert hits(talk(0, ["steady"])) == [False]


def test_a_path_among_the_arguments_is_checked_and_the_mark_can_be_left_out(talk, tmp_path):
    (config := tmp_path / "cache.yaml").write_text("mark_hits: false")
    (file := tmp_path / "notes").write_text("old")
    read = ["cat", {"paths": [str(file)]}]
    settle()
    talk(0, read), talk(10, read)
    assert talk(20, read, options=["--config", config]) == [["old"]]
    file.write_text("new")
    settle()
    assert talk(30, read) == [["new"]]
    assert hits(talk(40, read)) == [True]
    assert (
        json.loads(run([*ACTORCACHE, "stats", "--json"]).stdout)["totals"][0]["stats"]["hits"] == 2
    )


def test_a_write_drops_the_answers_and_explains_a_change(talk):
    talk(0, ["counter"]), talk(10, ["counter"], ["count"], ["counter"])
    assert hits(talk(20, ["counter"], ["count"])) == [True, False]
    assert hits(talk(30, ["counter"])) == [False]


def test_a_change_without_a_write_takes_the_trust_until_an_answer_lasts_a_whole_ttl():
    usage, a, b = Usage(lambda: 0), ("realm", "tool", "a"), ("realm", "tool", "b")
    for where, answer, now, lasted in [
        (a, "x", 0, 0),
        (b, "x", 0, 0),
        (a, "x", 500, 500),
        (b, "y", 510, 0),
        (a, "x", 600, 0),
        (a, "x", 610, 100),
    ]:
        usage.saw(where, answer, (now, now), 100)
        assert usage.lasted("tool") == lasted


def test_totals_cover_the_last_days_only(clock):
    usage = Usage(clock)
    for _ in range(9):
        clock.now += DAY
        usage.add("server", "", {("tool", "hits"): 2})
    assert usage.totals(7) == [("server", "", "tool", "hits", 14)]


@pytest.mark.parametrize("damage", ["text", "newer"])
def test_a_file_that_cannot_be_used_fails_no_call_and_is_left_alone(home, tmp_path, damage):
    Usage().wrote("realm")
    with closing(sqlite3.connect(home / "usage.db")) as file:
        file.execute("PRAGMA user_version = 2")
    if damage == "text":
        (home / "usage.db").write_text("not a database, but somebody's notes" * 9)
    before = (home / "usage.db").read_bytes()
    done = run([*ACTORCACHE, "call", "steady", "--auto", "--", *SERVER])
    assert (done.stdout, done.stderr.count("no totals are kept")) == ("the same\n", 1)
    assert "can't read the totals" in run([*ACTORCACHE, "stats"]).stderr
    assert (home / "usage.db").read_bytes() == before


def test_only_auto_keeps_anything_and_only_over_stdio(home):
    run([*ACTORCACHE, "call", "steady", "--read-only", "--", *SERVER])
    assert not home.exists()
    refused = run([*ACTORCACHE, "proxy", "--auto", "--url", "http://127.0.0.1:1", "--listen", "0"])
    assert refused.returncode == 2 and "one conversation" in refused.stderr
