"""What the user chose to cache, and for how long."""

from actorcache.config.errors import ConfigError
from actorcache.config.model import Config, PrefetchConfig, ReadConfig, WriteConfig
from actorcache.config.units import parse_duration

__all__ = ["Config", "ConfigError", "PrefetchConfig", "ReadConfig", "WriteConfig", "parse_duration"]
