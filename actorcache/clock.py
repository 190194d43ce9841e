"""The default clock: it never goes back, and it runs on while the machine sleeps."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

Clock: TypeAlias = Callable[[], float]

system_clock: Clock
if sys.platform == "linux":
    system_clock = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    system_clock = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    system_clock = time.monotonic
