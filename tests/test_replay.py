"""The README's table, where the recorded airline calls are at hand."""

from itertools import chain

import pytest

from actorcache import Config
from bench import airline, data


@pytest.fixture(scope="module")
def episodes():
    try:
        return airline.episodes(data.find("gpt-4o-airline.json*")[0])
    except data.Missing as error:
        pytest.skip(str(error))


async def test_tags_keep_most_hits_and_serve_nothing_stale(episodes):
    calls = [call for episode in episodes for call in episode]
    counts = [await airline.replay(calls, config) for config in airline.strategies().values()]
    figures = [(count["hits"], count["stale"]) for count in counts]
    assert figures == [(481, 214), (24, 0), (350, 32), (296, 0)]


async def test_advice_from_one_half_serves_the_other_with_nothing_stale(episodes, tmp_path):
    advice = airline.advice(chain(*episodes[:100]), tmp_path)
    counts = await airline.replay(chain(*episodes[100:]), Config(**advice.settings()))
    assert counts["hits"] >= 45 and counts["stale"] == 0
