"""The README's table, where the recorded airline calls are at hand."""

import pytest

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
