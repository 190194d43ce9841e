import functools

import pytest

from actorcache import Caller, ToolCache


async def test_each_way_to_pass_the_same_arguments_is_one_entry(clock):
    cache, runs = ToolCache(clock=clock), []

    @cache.cached(ttl="1m")
    async def f(x=1, *, y=2, **more):
        runs.append(x)

    async with cache:
        await f(1), await f(x=1), await f(), await f(y=2), await f(z=1)
        assert runs == [1, 1]
        assert await cache.invalidate(tool="f", arguments={"x": 1}) == 1
        await f(), await f(z=1)
        clock.now += 60
        await f()
        assert runs == [1] * 4
        with pytest.raises(TypeError, match=r"\.f\(\) takes"):
            await f(1, 2)


async def test_a_keyword_is_not_mistaken_for_a_positional_namesake(make):
    @(await make()).cached
    async def f(a, /, *args, **kwargs):
        return a, args, kwargs

    assert [await f(1, a=2), await f(2, a=2)] == [(1, (), {"a": 2}), (2, (), {"a": 2})]


async def test_closures_lambdas_and_methods_with_one_name_are_kept_apart(make):
    cache, runs = await make(), []

    class Store:
        def __init__(self, n):
            self.n = n

        async def get(self):
            runs.append(self.n)
            return self.n

        cached_get = cache.cached(get)

    def closure(n):
        async def get():
            return await Store(n).get()

        return get

    functions = [cache.cached(closure(0)), cache.cached(closure(1))]
    functions += [cache.cached(Store(n).get) for n in (2, 3)]
    functions += [cache.cached(lambda: Store(4).get()), cache.cached(lambda: Store(5).get())]
    functions += [Store(6).cached_get, Store(7).cached_get]
    functions += [cache.cached(functools.partial(Store.get, Store(8)))]
    for _ in range(2):
        assert [await function() for function in functions] == [*range(9)]
    assert runs == [*range(9)]
    assert [await Store(n).cached_get() for n in range(20)] == [*range(20)]


async def test_the_caller_function_keeps_users_apart(make):
    who = None

    @(await make()).cached(caller=lambda: who and Caller(who))
    async def me():
        return who

    for who in "ann", "bob", None, "ann":
        assert await me() == who


async def test_the_configs_rule_applies_under_the_decorators_options(make, clock):
    cache = await make(cacheable_tools=[{"name": "f", "cache_key_fields": ["q"], "ttl": 1}])

    @cache.cached(ttl=100)
    async def f(q, trace):
        return trace

    await f("q", 1)
    clock.now += 50
    assert await f("q", 2) == 1


def test_misuse_is_named_when_decorating():
    async def stream():
        yield

    with pytest.raises(TypeError, match="by name"):
        ToolCache().cached(60)
    with pytest.raises(TypeError, match="generator"):
        ToolCache().cached(stream)
    with pytest.raises(ValueError, match="unknown key 'tgas'"):
        ToolCache().cached(tgas=[])(lambda: None)
