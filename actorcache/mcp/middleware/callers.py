"""Who makes a request to a server that is built on the SDK, as FastMCP is too."""

from hashlib import sha256
from typing import Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext

from actorcache.caller import Origin
from actorcache.engine import Engine
from actorcache.mcp.http import callers as http
from actorcache.mcp.upstream import USER_KEYS, Call
from actorcache.rules.keys import encode

# Claims that differ between two tokens of one grant. Any other may name a tenant or a role.
_PER_TOKEN = frozenset({"exp", "iat", "nbf", "jti", "auth_time", "nonce", "uti", "aio", "rh"})


class Callers:
    def __init__(self, engine: Engine) -> None:
        self._user_keys = (*USER_KEYS, *engine.config.user_meta_keys)
        self._http = http.Callers(engine)

    def origin(self, ctx: ServerRequestContext[Any, Any] | None, more: Any) -> Origin:
        """`more` is whatever else the answer depends on, whoever asks."""
        if ctx is None:
            return Origin(variant=encode((more,)))
        capabilities = ctx.session.client_capabilities
        declared = capabilities and capabilities.model_dump_json(exclude_none=True)
        meta, request, token = meta_of(ctx), ctx.request, _token(ctx)
        who: list[Any] = [[key, meta[key]] for key in self._user_keys if key in meta]
        user = path = headers = None
        if request is not None:
            path, headers = request.scope["path"], request.headers
        if token is not None:
            user, grant = _grant(token)
            who.append(grant)
        elif request is not None:
            who.append(self._http.origin(self._see(request), meta).credentials)
        return Origin(
            user,
            credentials=sha256(encode((who,))).digest() if who else b"",
            variant=encode((ctx.protocol_version, declared, path, more)),
            headers=headers,
        )

    def missed(
        self, ctx: ServerRequestContext[Any, Any] | None, tool: str, arguments: dict[str, Any]
    ) -> None:
        """Warn of a header or `_meta` key that alone keeps equal calls from hitting."""
        if ctx is not None and ctx.request is not None and _token(ctx) is None:
            call = Call("tools/call", tool, arguments, meta_of(ctx), {}, 0)
            self._http.missed(call, self._see(ctx.request))

    def _see(self, request: Any) -> http.Seen:
        return self._http.see(request.scope["headers"], request.scope["query_string"])


def _token(ctx: ServerRequestContext[Any, Any]) -> AccessToken | None:
    # In a session, the SDK's context variable may hold the token that opened it.
    user = None if ctx.request is None else ctx.request.scope.get("user")
    token = getattr(user, "access_token", None)
    return token if isinstance(token, AccessToken) else get_access_token()


def meta_of(ctx: ServerRequestContext[Any, Any] | None) -> dict[str, Any]:
    meta = ctx.params.get("_meta") if ctx is not None and ctx.params else None
    return meta if isinstance(meta, dict) else {}


def _grant(token: AccessToken) -> tuple[str | None, list[Any]]:
    claims = token.claims or {}
    subject = token.subject or claims.get("sub")
    if not subject:
        return None, ["token", token.token]
    lasting = {name: value for name, value in claims.items() if name not in _PER_TOKEN}
    grant = ["subject", subject, token.client_id, sorted(token.scopes), token.resource, lasting]
    return str(subject), grant
