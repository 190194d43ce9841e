import random

from actorcache.core.ladder import Ladder


def test_the_lowest_is_the_first_to_arrive_at_the_lowest_rank():
    rng, ladder, ranks = random.Random(1), Ladder(), {}
    for _ in range(2000):
        key = b"%d" % rng.randrange(6)
        if key in ranks:
            ladder.remove(key, ranks.pop(key))
        else:
            ranks[key] = rng.randrange(-2, 3)
            ladder.add(key, ranks[key])
        if rng.random() < 0.5:
            assert ladder.lowest() == min(ranks, key=ranks.get, default=None)
