"""Worker processes on one storage, judged by the history that they record.

Each step waits for its evidence, never for a time. CHAOS_SECONDS repeats the faults that long.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import count
from math import inf
from pathlib import Path

import pytest

from tests.storage.worker_process import ACCOUNTS

WINDOW = 0.1
TICKET_TIMEOUT = 1.0
PATIENCE = 60  # Only a failing test waits this long.
SECONDS = float(os.environ.get("CHAOS_SECONDS", "0"))

pytestmark = pytest.mark.timeout(120 + SECONDS)


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.history = []
        self.processes = {}
        self._files = {}
        self._numbers = count()
        for account in range(ACCOUNTS):
            (folder / f"account{account}").touch()

    def start(self, job, storage, ticket_timeout=TICKET_TIMEOUT, **limits):
        number = next(self._numbers)
        loop = ["asyncio", "trio"][number % 2]
        name = f"{loop}{number}"
        settings = {"name": name, "folder": str(self.folder), "storage": storage, "job": job}
        settings |= {"loop": loop, "ticket_timeout": ticket_timeout, "limits": limits}
        self._files[name] = (self.folder / f"{name}.history").open("w+b")
        command = [sys.executable, "-m", "tests.storage.worker_process", json.dumps(settings)]
        self.processes[name] = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        return name

    def kill(self, name, how=signal.SIGKILL):
        self.processes[name].send_signal(how)
        assert self.processes[name].wait(PATIENCE) == -signal.SIGKILL, f"{name} failed by itself"
        del self.processes[name]
        self.history.append({"kind": "died", "at": time.monotonic(), "worker": name})

    def collect(self):
        for file in self._files.values():
            lines, _, partial = file.read().rpartition(b"\n")
            file.seek(-len(partial), os.SEEK_CUR)
            self.history += map(json.loads, lines.splitlines())

    def until(self, wanted, times=1, workers=None, since=None):
        """Wait until each of the workers has recorded such an event so many times from now on."""
        since = time.monotonic() if since is None else since
        seen, position, deadline = Counter(), 0, time.monotonic() + PATIENCE
        while True:
            exits = {name: process.poll() for name, process in self.processes.items()}
            assert not any(exits.values()), f"a call failed: {exits}"
            self.collect()
            new, position = self.history[position:], len(self.history)
            seen.update(e["worker"] for e in new if e.get("start", e["at"]) >= since and wanted(e))
            if all(seen[name] >= times for name in workers or self.processes):
                return
            assert time.monotonic() < deadline, f"only {seen}"
            time.sleep(0.02)

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()
        for file in self._files.values():
            file.close()


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path)
    yield fleet
    fleet.close()


def kind(*kinds):
    return lambda event: event["kind"] in kinds


def is_hit(event):
    return event["kind"] == "read" and event["loaded"] < event["start"]


def is_shared_hit(event):
    return is_hit(event) and event["by"] != event["worker"]


def outages(history):
    """For each worker, the spans from a failed exchange until it had delivered what it owed."""
    spans = defaultdict(list)
    for event in filter(kind("cut off", "back"), history):
        own = spans[event["worker"]]
        is_open = own and own[-1][1] == inf
        if event["kind"] == "cut off" and not is_open:
            own.append([event["at"], inf])
        elif event["kind"] == "back" and is_open:
            own[-1][1] = event["at"]
    return spans


def stale_answers(history):
    """Each read that missed a write which it had to see, with that write."""
    ends = {(e["account"], e["version"]): e["at"] for e in filter(kind("wrote"), history)}
    deaths = {e["worker"]: e["at"] for e in filter(kind("died"), history)}
    cut_off, writes = outages(history), defaultdict(dict)
    for write in filter(kind("landed"), history):
        ended = ends.get((write["account"], write["version"]), inf)
        known = deaths[write["worker"]] if ended == inf else ended
        if ended == inf and write["at"] - write["start"] >= TICKET_TIMEOUT:
            continue  # It outlasted its intent.
        for since, until in cut_off[write["worker"]]:
            if since <= known and write["start"] <= until:
                known = max(known, until)
        writes[write["account"]][write["version"]] = {**write, "ended": ended, "known": known}

    stale = []
    for read in filter(kind("read"), history):
        assert read["id"] == read["account"]
        for version, write in writes[read["account"]].items():
            if version <= read["version"]:
                continue
            if write["ended"] == inf and not is_hit(read):
                continue  # A read may join one in flight until a write ends, and this never did.
            due = write["ended"] if write["worker"] == read["worker"] else write["known"] + WINDOW
            if read["start"] > due:
                stale.append((read, write))
                break
    return stale


class Chaos:
    def __init__(self, fleet, storage, redis=None):
        self.fleet, self.storage, self.redis = fleet, storage, redis
        self._turns = count()

    def run(self, *faults):
        fleet, end, rounds = self.fleet, time.monotonic() + SECONDS, 0
        for _ in range(4):
            fleet.start("mix", self.storage)
        self.caches()
        while not rounds or time.monotonic() < end:
            rounds += 1
            for fault in faults:
                fault()
                self.caches()
        for name in [*fleet.processes]:
            fleet.kill(name)
        fleet.collect()
        history, stale = fleet.history, stale_answers(fleet.history)
        counts = Counter(event["kind"] for event in history)
        hits, shared = sum(map(is_hit, history)), sum(map(is_shared_hit, history))
        print(f"{rounds=} {hits=} {shared=} stale={len(stale)} {dict(counts)}")
        assert stale[:3] == []

    def caches(self, workers=None):
        """Every worker writes, and gets hits on what the others have loaded since this began."""
        since = time.monotonic()
        self.fleet.until(lambda e: is_shared_hit(e) and e["loaded"] > since, 20, workers)
        self.fleet.until(kind("wrote"), 2, workers, since)

    def goes_on(self, workers=None):
        since = time.monotonic()
        self.fleet.until(kind("read"), 30, workers)
        self.fleet.until(kind("wrote"), 2, workers, since)

    def _victim(self):
        names = [*self.fleet.processes]
        victim = names.pop(next(self._turns) % len(names))
        return victim, names

    def kill_worker(self, how=signal.SIGKILL):
        victim, others = self._victim()
        self.fleet.kill(victim, how)
        self.fleet.start("mix", self.storage)
        self.caches(others)

    def kill_writer(self):
        self.kill_worker(signal.SIGUSR1)

    def stop_worker(self):
        victim, others = self._victim()
        self.fleet.processes[victim].send_signal(signal.SIGSTOP)
        # It may hold SQLite's lock, and then the others can only pass calls through.
        (self.caches if self.redis else self.goes_on)(others)
        self.fleet.processes[victim].send_signal(signal.SIGCONT)

    def kill_redis(self):
        self.redis.kill()
        self.goes_on()
        self.redis.restart()

    def freeze_redis(self):
        self.redis.freeze()
        self.goes_on()
        self.redis.thaw()

    def restart_redis(self):
        self.redis.kill()
        self.redis.restart()


def test_no_call_fails_and_none_is_stale_while_redis_and_workers_die_and_freeze(fleet, redis):
    chaos = Chaos(fleet, redis.url, redis)
    of_redis = chaos.kill_redis, chaos.freeze_redis, chaos.restart_redis
    chaos.run(*of_redis, chaos.stop_worker, chaos.kill_writer, chaos.kill_worker)


def test_no_call_fails_and_none_is_stale_while_workers_on_sqlite_die_and_freeze(fleet, tmp_path):
    chaos = Chaos(fleet, str(tmp_path / "cache.db"))
    chaos.run(chaos.stop_worker, chaos.kill_writer, chaos.kill_worker)


@pytest.mark.parametrize(
    ("reader", "start", "ended", "outage", "is_stale"),
    [
        ("writer", 2.01, True, None, True),
        ("writer", 2.5, True, (1.5, 3), True),
        ("other", 2.09, True, None, False),
        ("other", 2.11, True, None, True),
        ("other", 3.09, True, (1.5, 3), False),
        ("other", 3.11, True, (1.5, 3), True),
        ("other", 2.5, True, (2.2, 3), True),
        ("other", 8.9, False, None, False),
        ("other", 9.2, False, None, True),
    ],
)
def test_the_judge_allows_the_documented_windows_only(reader, start, ended, outage, is_stale):
    write = {"worker": "writer", "account": 0, "version": 1}
    read = {"worker": reader, "account": 0, "id": 0, "version": 0, "loaded": 0}
    history = [
        {"kind": "landed", "start": 1, "at": 1.1, **write},
        *[{"kind": "wrote", "at": 2, **write}] * ended,
        {"kind": "read", "start": start, **read},
        {"kind": "died", "at": 9, **write},
    ]
    if outage:
        history.append({"kind": "cut off", "at": outage[0], **write})
        history.append({"kind": "back", "at": outage[1], **write})
    assert bool(stale_answers(history)) == is_stale


def test_four_workers_with_fifty_equal_reads_each_reach_the_tool_once(fleet, redis):
    for _ in range(4):
        fleet.start("crowd", redis.url, 600, DEADLINE=PATIENCE, LEASE=PATIENCE)
    fleet.until(kind("ran", "waiting"), since=0)
    (fleet.folder / "release").touch()
    fleet.until(kind("answer"), 50, since=0)
    [run] = filter(kind("ran"), fleet.history)
    assert [e["by"] for e in filter(kind("answer"), fleet.history)] == [run["worker"]] * 200


def test_the_lease_of_a_dead_worker_expires(fleet, redis):
    holder = fleet.start("crowd", redis.url, 600, DEADLINE=PATIENCE, LEASE=1)
    fleet.until(kind("ran"), since=0)
    heir = fleet.start("crowd", redis.url, 600, DEADLINE=PATIENCE)
    fleet.until(kind("ran", "waiting"), since=0)
    fleet.kill(holder)
    (fleet.folder / "release").touch()
    fleet.until(kind("answer"), 50, since=0)
    assert [e["by"] for e in filter(kind("answer"), fleet.history)] == [heir] * 50
    assert [e["worker"] for e in filter(kind("ran"), fleet.history)] == [holder, heir]
