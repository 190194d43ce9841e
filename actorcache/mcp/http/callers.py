"""Who is calling. Over HTTP anything may be a credential, so all counts unless known not to."""

from collections import Counter
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

from actorcache.caller import Origin
from actorcache.core.drops import Drop
from actorcache.engine import Engine
from actorcache.log import log
from actorcache.mcp.recent import Recent
from actorcache.mcp.upstream import CAPABILITIES, NOTIFY_ME, REFRESH, REVISION, USER_KEYS, Call
from actorcache.rules.keys import encode, encode_flat
from actorcache.rules.tags import user_tag

Headers: TypeAlias = list[tuple[bytes, bytes]]

SESSION = "mcp-session-id"
IGNORED_HEADERS = frozenset(
    """
    accept-encoding cache-control connection content-length date expect host keep-alive
    last-event-id pragma priority te transfer-encoding user-agent
    b3 baggage sentry-trace traceparent tracestate x-amzn-trace-id x-b3-parentspanid x-b3-sampled
    x-b3-spanid x-b3-traceid x-cloud-trace-context x-correlation-id x-request-id
    """.split()  # noqa: SIM905
)
IGNORED_META = frozenset(
    {*NOTIFY_ME, REFRESH, REVISION, CAPABILITIES, "traceparent", "tracestate", "baggage"}
    | {"claudecode/toolUseId", "vscode.requestId", "x-codex-turn-metadata"}
)
# These describe the message. They are in every key, so that a request which the server would
# refuse for them does not hit; but they are no credentials.
_DESCRIBING = ("accept", "content-type", "mcp-protocol-version", "mcp-method", "mcp-name")
_CREDENTIALS = ("authorization", "cookie", "x-api-key", "x-forwarded-user", *USER_KEYS)
MAX_MISSES = 1024  # Calls whose last miss is kept, to compare the next with.
_MAX_WARNINGS = 16
_MAX_CORS = 2048  # Bytes. Servers echo what a client sends.


class Seen(NamedTuple):
    """A request's headers, sorted into what identifies its caller and what describes it."""

    headers: dict[str, str]
    identity: dict[str, Any]
    described: bytes
    digest: bytes
    user: str  # Entries are dropped by this: the session, or else the headers.


class _Accepted(NamedTuple):
    until: float
    cors: Headers
    grant: object  # Its user's. Revoking that ends it, whatever `_meta` it was accepted with.


class Callers:
    def __init__(self, engine: Engine) -> None:
        config = engine.config
        self._engine = engine
        self._ignored = IGNORED_HEADERS | {name.lower() for name in config.ignore_headers}
        self._ignored_meta = IGNORED_META | set(config.ignore_meta_keys)
        self._accepted: Recent[bytes, _Accepted] = Recent()
        self._grants: Recent[str | None, object] = Recent()
        self._sessions: Recent[str, dict[str, bytes]] = Recent()  # By `Seen.user`.
        self._last_miss: Recent[int, dict[str, int]] = Recent()
        self._last_miss.limit = MAX_MISSES
        self._culprits: Counter[str] = Counter()

    def see(self, headers: Headers, query: bytes) -> Seen:
        named: dict[str, str] = {}
        for raw_name, raw_value in headers:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            named[name] = f"{named[name]}\n{value}" if name in named else value
        identity: dict[str, Any] = {"?": query}
        described = {}
        for name, value in named.items():
            if name in self._ignored:
                pass
            elif name in _DESCRIBING or name.startswith("mcp-param-"):
                described[name] = value
            else:
                identity[name] = value
        # The headers that this one names never reach the server, so its answer may be another.
        if (hidden := named.get("connection", "close").lower()) not in ("close", "keep-alive"):
            described["connection"] = hidden
        digest = sha256(encode_flat(identity)).digest()
        user = _user(named[SESSION]) if SESSION in named else digest.hex()
        return Seen(named, identity, encode_flat(described), digest, user)

    def origin(self, seen: Seen, meta: dict[str, Any]) -> Origin:
        credentials, variant = seen.digest, seen.described
        if meta:
            if REVISION in meta or CAPABILITIES in meta:
                variant += encode((meta.get(REVISION), meta.get(CAPABILITIES)))
            if own := self._identifying(meta):
                credentials = sha256(credentials + encode((own,))).digest()
        if session := self._sessions.get(seen.user):
            variant += encode_flat(session)
        # The user is in the key, so it is the session only where the config lets that count.
        user = seen.user if SESSION in seen.identity else seen.digest.hex()
        return Origin(user, credentials=credentials, variant=variant, headers=seen.headers)

    def session_has(self, session: str, name: str, value: Any) -> None:
        """A session's capabilities or roots, on which its answers may depend."""
        if session:
            user, digest = _user(session), sha256(encode((value,))).digest()
            self._sessions[user] = {**self._sessions.get(user, {}), name: digest}

    def accept(self, origin: Origin, headers: Headers) -> None:
        """The server has given this caller a result. That is trusted for the default TTL."""
        cors = [item for item in headers if item[0].startswith(b"access-control-")]
        if sum(len(name) + len(value) for name, value in cors) > _MAX_CORS:
            cors = []
        until = self._engine.clock() + self._engine.config.ttl
        grant = self._grants[origin.user] = self._grants.get(origin.user) or object()
        self._accepted[origin.credentials] = _Accepted(until, cors, grant)

    def is_stranger(self, origin: Origin) -> bool:
        accepted = self._accepted.get(origin.credentials)
        if accepted is None or accepted.grant is not self._grants.get(origin.user):
            return True
        return self._engine.clock() >= accepted.until

    def cors(self, origin: Origin) -> Headers:
        """What a browser needs to read a hit, as the server last sent it to this caller."""
        accepted = self._accepted.get(origin.credentials)
        return accepted.cors if accepted else []

    async def revoke(self, origin: Origin) -> None:
        self._grants.pop(origin.user, None)
        await self._engine.invalidate(Drop(frozenset({user_tag(str(origin.user))})))

    def missed(self, call: Call, seen: Seen) -> None:
        """Warn of a header or `_meta` key that alone keeps equal calls from hitting."""
        meta = self._identifying(call.meta)
        parts = {f"header {name[:100]}": hash(value) for name, value in seen.identity.items()}
        parts |= {f"_meta {name[:100]}": hash(repr(value)) for name, value in meta.items()}
        key = hash(encode((call.tool, call.arguments)))
        last, self._last_miss[key] = self._last_miss.get(key), parts if len(parts) < 64 else {}
        differing = {name for name, _ in parts.items() ^ (last or parts).items()}
        if len(differing) != 1:
            return
        kind, _, name = (culprit := differing.pop()).partition(" ")
        if name.startswith(_CREDENTIALS) or len(self._culprits) >= _MAX_WARNINGS:
            return
        self._culprits[culprit] += 1
        # Two sessions are ordinary; a new one for each call is what is worth a word.
        if self._culprits[culprit] == (3 if name == SESSION else 1):
            setting = "ignore_headers" if kind == "header" else "ignore_meta_keys"
            hint = f"if it does not identify the caller, add it to {setting}"
            if name == "?":
                kind, name, hint = "the query string", "", "it always identifies the caller"
            log("warning", f"equal calls miss only because {kind} differs; {hint}", name=name)

    def _identifying(self, meta: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in meta.items() if name not in self._ignored_meta}


def _user(session: str) -> str:
    return sha256(encode((session,))).hexdigest()
