"""`mcp-server-fetch`. Nothing here can tell whether a page has changed, so it is kept briefly."""

from actorcache.profiles.whereabouts import Whereabouts
from actorcache.rules.profile import Known, Profile


def profile(server: Whereabouts) -> Profile:
    # A page that could not be converted comes as an answer that succeeds.
    page = Known(ttl=60, failure="<error>Page failed")
    return Profile("fetch", {"fetch": page}, context=server.context("*_PROXY", "*_proxy", "SSL_*"))
