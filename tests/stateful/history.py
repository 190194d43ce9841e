"""Promises 1 to 5 as facts about what callers saw. Nothing here depends on the model."""

from copy import deepcopy
from itertools import count

from tests.stateful.world import UNIT


class History:
    def __init__(self, clock):
        self.moment = count().__next__
        self._clock = clock
        self._loads = {}
        self._drops = []

    def load(self, client, owner, units):
        """A result that no other run of any tool returns."""
        result = {"run": [client.number], "owner": owner, "padding": "." * (units * UNIT)}
        self._loads[client.number] = client, deepcopy(result), self._clock()
        return result

    def dropped(self, scope):
        self._drops.append((self.moment(), scope))

    def check(self, client, result):
        """Returns the number of the call that loaded this answer."""
        call = client.call
        assert "isError" not in result, "promise 2: a failure was served"
        assert result["run"], "promise 1: a caller's change reached the cache"
        source, original, loaded_at = self._loads[result["run"][0]]
        assert result == original, "promise 1: not what the tool returned"
        assert source.call.key == call.key, "promises 1 and 3: another call's answer"
        windows = ["stale_while_revalidate"] + ["stale_if_error"] * client.failed
        life = call.term("ttl_seconds") + max(map(call.term, windows))
        assert self._clock() < loaded_at + life, "promise 4: the answer is too old"
        tags = source.call.tags(result["owner"])
        for ended, scope in self._drops:
            if source.ran < ended < client.started:
                assert not scope.covers(tags), f"promise 5: outdated by {scope}"
        result["run"].clear()
        return source.number
