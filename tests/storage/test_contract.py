"""What backend.py promises, of every backend."""

import os

import pytest

from actorcache.storage.backend import JOURNAL, Change, Found, Get, Put, Request, backend_for
from actorcache.storage.formats import tag_text

from ..servers.redis_server import RedisServer, redis_cluster
from .worker import until

LONG = 3600.0
INSTANT = 0.001
NOTHING = Found(None, 0.0, None)
ODD_NAMES = [
    *("a", "A", "ab", "a\0", "a\0b", "a\1b", "a\nb", "a b", "a\x7f", "a'b", 'a"b', "a\\", "a%"),
    *("a_", "a.", "a-", "a$", "a(", "a*", "a?", "a[b]", "a]", "{a}", "é", "天気", "🙂", "\ud800"),
]


@pytest.fixture(scope="module", params=["sqlite", "redis", "cluster"])
def location(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sqlite":
        yield str(folder / "cache.db")
    elif request.param == "redis":
        with RedisServer(folder) as server:
            yield server.url
    else:
        with redis_cluster(folder) as nodes:
            yield nodes[0].url


class Worker:
    """Keeps up with the realm's generation and head, unless a request gives its own."""

    def __init__(self, connection, realm, name):
        self.connection, self.realm, self.name = connection, realm, name
        self.state = {"max_bytes": 2**30}

    async def __call__(self, **fields):
        request = Request(self.name, **self.state | fields)
        reply = await self.connection.exchange(self.realm, request)
        self.state |= {"generation": reply.generation, "head": reply.head}
        return reply

    async def get(self, key, fresh=LONG, lease=0.0):
        return (await self(gets=[Get(key, fresh, lease)])).found[0]

    async def has(self, keys):
        reply = await self(gets=[Get(key, LONG) for key in keys])
        return [key for key, found in zip(keys, reply.found, strict=True) if found.data]


@pytest.fixture
async def join(location):
    shared = os.urandom(8).hex()
    async with backend_for(location).connect() as connection:

        async def join(name, realm=shared):
            worker = Worker(connection, realm, name)
            await worker()
            return worker

        yield join


@pytest.fixture
async def ann(join):
    return await join("ann")


@pytest.fixture
async def bob(join):
    return await join("bob")


def put(key, *tags, age=0.0, life=LONG, data=b"data"):
    return Put(key, [*tags], age, life, data)


async def an_instant(worker):
    """Redis's clock can't be passed in, so an intent in a realm of its own serves as a timer."""
    timer = Worker(worker.connection, os.urandom(8).hex(), "timer")
    await timer()
    await timer(intents=[("timer:1", 2 * INSTANT, "an event")])

    async def is_over():
        return (await timer()).intents == [("timer:1", True, "an event")]

    await until(is_over)


async def test_a_newcomer_learns_the_generation_and_that_it_missed_events(ann):
    reply = await ann.connection.exchange(ann.realm, Request("new"))
    assert reply.generation
    assert reply == (ann.state["generation"], 0, None, False, 0, [], [])
    assert await ann() == (reply.generation, 0, [], True, 0, [], [])


@pytest.mark.parametrize("data", [bytes(range(256)), b"x" * 2**20], ids=["every byte", "large"])
async def test_a_record_comes_back_with_its_age(ann, bob, data):
    await ann(puts=[put("k", age=100, data=data)])
    found, absent = (await bob(gets=[Get("k", LONG), Get("other", LONG)])).found
    assert (found.data, found.leased_at, absent) == (data, None, NOTHING)
    assert 100 <= found.age < 160


async def test_a_put_replaces_the_record_and_its_tags(ann):
    await ann(puts=[put("k", "old"), put("k", "new", "new", data=b"second")])
    assert (await ann(changes=[Change("e", ["old"])])).dropped == 0
    assert (await ann.get("k")).data == b"second"
    assert (await ann(changes=[Change("e", ["new"])])).dropped == 1


async def test_a_put_without_life_erases(ann):
    await ann(puts=[put("a"), put("b")])
    await ann(puts=[put("a", life=0, data=b"")])
    assert await ann.has("ab") == ["b"]


async def test_a_put_is_refused_from_a_worker_that_is_behind(ann, bob):
    await bob(changes=[Change("e", ["unrelated"])])
    assert not (await ann(puts=[put("a")])).accepted
    assert not (await ann(puts=[put("b")], generation="another")).accepted
    assert (await ann(puts=[put("c")])).accepted
    assert await ann.has("abc") == ["c"]


async def test_a_request_is_carried_out_in_the_order_of_its_fields(ann):
    reply = await ann(
        puts=[put("a", "t"), put("b")],
        changes=[Change("e", ["t"])],
        intents=[("i", LONG, "e")],
        withdrawn=["i"],
        gets=[Get("a", LONG), Get("b", LONG)],
    )
    assert (reply.accepted, reply.dropped, reply.events, reply.intents) == (True, 1, ["e"], [])
    assert [found.data for found in reply.found] == [None, b"data"]


async def test_an_ended_record_is_not_found_and_the_sweep_frees_it(ann):
    await ann(puts=[put("a", "a", life=INSTANT), put("b", life=INSTANT), put("c")])
    await an_instant(ann)
    assert await ann.has("abc") == ["c"]
    assert (await ann(changes=[Change("e", ["a"])])).dropped == 1
    await ann(sweep=True)
    assert await ann.has("abc") == ["c"]
    assert (await ann(changes=[Change("e", everything=True)])).dropped == 1


async def test_over_the_byte_bound_what_ends_soonest_goes(ann):
    ann.state["max_bytes"] = 2 * put("a").size
    await ann(puts=[put("a", life=300), put("b", life=100), put("c", life=200)])
    assert await ann.has("abc") == ["a", "c"]


async def test_a_record_over_the_byte_bound_displaces_only_its_older_self(ann):
    ann.state["max_bytes"] = 1000
    await ann(puts=[put("a"), put("b"), put("b", data=bytes(1000))])
    assert await ann.has("ab") == ["a"]


@pytest.mark.parametrize(
    "removal",
    [
        {"changes": [Change("e", ["t"])]},
        {"changes": [Change("e", everything=True)]},
        {"puts": [put("a", life=0)]},
        {"sweep": True},
    ],
    ids=["tag", "flush", "erasure", "sweep"],
)
async def test_a_removed_record_gives_back_exactly_its_bytes(ann, removal):
    ann.state["max_bytes"] = 2 * put("a", "t").size
    await ann(puts=[put("a", "t", life=INSTANT if "sweep" in removal else LONG)])
    await an_instant(ann)
    await ann(**removal)
    await ann(puts=[put("b", "t", life=100), put("c", "t", life=200), put("d", "t", life=300)])
    assert await ann.has("abcd") == ["c", "d"]


async def test_a_change_deletes_what_it_matches_and_no_more(ann):
    records = [
        put("a", "tool:get_user", "ann", "rules:1"),
        put("b", "tool:get_user", "bob", "rules:2"),
        put("c", "tool:get_users", "ann", "rules:2"),
        put("d", "tool:find_user", "ann", "bob", "rules:3"),
    ]
    for fields, gone in [
        ({}, ""),
        ({"tags": ["tool:get_user"]}, "ab"),
        ({"tags": ["tool:get_user", "bob", "absent"]}, "abd"),
        ({"tags": ["tool:get_user"], "within": ["ann"]}, "a"),
        ({"patterns": [["tool:get_", ""]]}, "abc"),
        ({"patterns": [["tool:", "_user"], ["tool:", "s"]]}, "abcd"),
        ({"patterns": [["", "_", "r"]]}, "abd"),
        ({"patterns": [["tool:get_user"]]}, "ab"),
        ({"patterns": [["TOOL:", ""]]}, ""),
        ({"patterns": [["", ""]], "within": ["ann", "bob"]}, "d"),
        ({"spare": "rules:2"}, "ad"),
        ({"spare": "rules:2", "tags": ["bob"]}, "abd"),
        ({"everything": True}, "abcd"),
    ]:
        reply = await ann(puts=records, changes=[Change("e", **fields)])
        assert await ann.has("abcd") == [key for key in "abcd" if key not in gone], fields
        assert reply.dropped == len(gone), fields


@pytest.mark.parametrize("by", ["tag", "pattern", "within"])
async def test_an_odd_name_matches_only_itself(ann, by):
    tags = {f"k{n}": tag_text(f"tool:{name}") for n, name in enumerate(ODD_NAMES)}
    records = [put(key, tag, "all") for key, tag in tags.items()]
    await ann(puts=records)
    for record, (key, tag) in zip(records, tags.items(), strict=True):
        change = {
            "tag": Change(tag, [tag]),
            "pattern": Change(tag, patterns=[["", tag]]),
            "within": Change(tag, ["all"], within=[tag]),
        }[by]
        reply = await ann(changes=[change], gets=[Get(key, LONG)])
        assert (reply.dropped, reply.found, reply.events) == (1, [NOTHING], [tag])
        await ann(puts=[record])


async def test_others_hear_each_event_once_and_in_order(ann, bob):
    events = ["z", "z", "with spaces", "", *map(str, range(12))]
    await ann(changes=[Change(event) for event in events])
    reply = await bob()
    assert (reply.head, reply.events) == (len(events), events)
    assert (await bob()).events == []


async def test_a_worker_beyond_the_journal_is_told_that_events_are_lost(ann):
    events = [str(n) for n in range(JOURNAL + 1)]
    await ann(changes=[Change(event) for event in events])
    assert (await ann(head=1)).events == events[1:]
    assert (await ann(head=0)).events is None
    assert (await ann(head=JOURNAL + 2)).events is None
    assert (await ann(generation="another")).events is None


async def test_an_intent_stays_until_withdrawn_and_says_when_its_time_is_over(ann, bob):
    await ann(intents=[("a:1", LONG, "an event"), ("a:2", INSTANT, "another")])
    await an_instant(ann)
    await bob(sweep=True, changes=[Change("e", everything=True)])
    assert sorted((await bob()).intents) == [("a:1", False, "an event"), ("a:2", True, "another")]
    assert (await bob(withdrawn=["a:2", "absent"])).intents == [("a:1", False, "an event")]


async def test_a_lease_has_one_holder_and_tells_when_it_was_taken(ann, bob):
    await ann(changes=[Change("e")])
    assert await ann.get("k", lease=LONG) == NOTHING
    assert await ann.get("k", lease=LONG) == NOTHING
    await ann(changes=[Change("e")])
    assert (await bob.get("k", lease=LONG)).leased_at == 1
    assert await bob.get("k") == NOTHING


async def test_a_lease_is_taken_only_without_a_fresh_record(ann, bob):
    await ann(puts=[put("k", age=100)])
    await ann.get("k", fresh=LONG, lease=LONG)
    data, _, leased_at = await bob.get("k", fresh=50, lease=LONG)
    assert (data, leased_at) == (b"data", None)
    data, _, leased_at = await ann.get("k", fresh=50, lease=LONG)
    assert (data, leased_at) == (b"data", 0)


async def test_a_lease_runs_out_unless_it_is_renewed(ann, bob):
    await ann(gets=[Get("a", LONG, INSTANT), Get("b", LONG, INSTANT)])
    await ann(leases=[("a", LONG), ("never taken", LONG)])
    await an_instant(ann)
    reply = await bob(gets=[Get(key, LONG, LONG) for key in ("a", "b", "never taken")], sweep=True)
    assert [found.leased_at for found in reply.found] == [0, None, None]


async def test_a_lease_is_given_up_only_by_its_holder_and_not_while_puts_are_refused(ann, bob):
    await ann.get("k", lease=LONG)
    await bob(leases=[("k", 0)], changes=[Change("e")])
    assert not (await ann(leases=[("k", 0)])).accepted
    assert (await bob.get("k", lease=LONG)).leased_at == 0
    await ann(leases=[("k", 0)])
    assert await bob.get("k", lease=LONG) == NOTHING


async def test_realms_are_listed_and_share_nothing(ann, join):
    await ann(puts=[put("k", "t")], intents=[("i", LONG, "e")], gets=[Get("l", LONG, LONG)])
    names = [f"{ann.realm}{n}" for n in range(10)]
    for name in names:
        other = await join("bob", name)
        assert await other.has("k") == []
        changes = [Change("e", ["t"]), Change("e", everything=True)]
        reply = await other(changes=changes, gets=[Get("l", LONG, LONG)])
        assert (reply.dropped, reply.intents, reply.found) == (0, [], [NOTHING])
    assert (await ann()).head == 0
    assert await ann.has("k") == ["k"]
    assert {ann.realm, *names} <= set(await ann.connection.realms())
