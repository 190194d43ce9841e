"""Cut what tool definitions cost in the prompt."""

from actorcache.prompt.content import Binary, SkillError, Text
from actorcache.prompt.descriptions import DescriptionCache
from actorcache.prompt.fingerprint import (
    Drift,
    PrefixFingerprint,
    PrefixStabilityManager,
    ToolCatalogCache,
)
from actorcache.prompt.markers import LossyEncode, encode_tools
from actorcache.prompt.resources import (
    FileResource,
    HttpResource,
    McpResource,
    MemoryResource,
    SkillResource,
)
from actorcache.prompt.skills import Skill, Skills

__all__ = [
    "Binary",
    "DescriptionCache",
    "Drift",
    "FileResource",
    "HttpResource",
    "LossyEncode",
    "McpResource",
    "MemoryResource",
    "PrefixFingerprint",
    "PrefixStabilityManager",
    "Skill",
    "SkillError",
    "SkillResource",
    "Skills",
    "Text",
    "ToolCatalogCache",
    "encode_tools",
]
