from contextlib import AsyncExitStack

import pytest


@pytest.fixture
def anyio_backend():
    """The frameworks run on asyncio alone."""
    return "asyncio"


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack
