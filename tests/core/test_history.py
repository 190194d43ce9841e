from actorcache.core.history import History

KEYS = [b"key %d" % n for n in range(1000)]


def test_a_key_gets_its_own_record_or_none():
    history = History()
    assert history.get(b"") is None
    for n, key in enumerate(KEYS):
        history.put(key, n / 2, -n)
    assert history.get(KEYS[-1]) == (499.5, -999)
    assert all(history.get(key) in (None, (n / 2, -n)) for n, key in enumerate(KEYS))


def test_growing_forgets_nothing():
    history = History()
    for n, key in enumerate(KEYS[:100]):
        history.put(key, 1.0, n)
        before = list(map(history.get, KEYS[:100]))
        history.grow(100)
        assert list(map(history.get, KEYS[:100])) == before
    assert sum(map(bool, before)) > 75


def test_its_size_follows_the_cache_and_not_the_keys_seen():
    history = History()
    for key in KEYS:
        history.grow(10)
        history.put(key, 1.0, 0)
    assert 40 < sum(history.get(key) is not None for key in KEYS) <= history.slots == 80
