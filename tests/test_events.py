"""Each call has one event."""

import anyio
import pytest

from actorcache.core.plan import Plan
from actorcache.core.progress import Progress, Stage
from tests.conftest import Tool


async def test_each_call_has_one_event_with_its_outcome_reason_age_and_duration(make, clock):
    cache, events = await make(cacheable_tools=["read"], writing_tools=["write"]), []
    cache._engine.listeners.append(events.append)
    first = await cache.lookup("read", {})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cache.call, "read", {}, Tool())
        await anyio.wait_all_tasks_blocked()
        clock.now += 2
        await cache.store(first, "old")
    clock.now += 3
    await cache.call("read", {}, Tool())
    overlapping, write = await cache.lookup("read", {"n": 1}), await cache.lookup("write", {})
    await cache.abandon(write, unknown=True)
    await cache.store(write, "late")
    await cache.store(overlapping, "outdated")
    seen = [(e.outcome, e.reason, e.age, e.duration) for e in events]
    assert sorted(seen[:2]) + seen[2:] == [
        ("joined", "", 0, 2),
        ("miss", "", None, 2),
        ("hit", "", 3, 0),
        ("bypass", "write", None, 0),
        ("miss", "overlapped a write", None, 0),
    ]


async def test_a_listener_that_fails_fails_no_call(make, capsys):
    cache, tool = await make(cacheable_tools=["read"]), Tool()
    cache._engine.listeners.append(lambda event: 1 / 0)
    assert [await cache.call("read", {}, tool) for _ in range(2)] == [1, 1]
    assert capsys.readouterr().err.count("a listener failed") == 2


def test_a_call_that_has_closed_cannot_open_again():
    (call := Progress(Plan("tool"))).move(Stage.CLOSED)
    with pytest.raises(RuntimeError, match="from CLOSED to OPEN"):
        call.move(Stage.OPEN)
