import json
import sys
from hashlib import sha256
from typing import Annotated, Any

import typer

from actorcache.cli.terminal import fail, say


def catalog(
    context: typer.Context,
    provider: Annotated[str, typer.Option(metavar="P", help="Whose wire form.")] = "anthropic",
    mode: Annotated[
        str, typer.Option(metavar="M", help="Cache markers: none, suffix or per_spec.")
    ] = "none",
    ttl: Annotated[str, typer.Option(metavar="5m|1h", help="A marker's lifetime.")] = "5m",
    canonical: Annotated[bool, typer.Option("--canonical", help="Sort tools and keys.")] = False,
) -> None:
    """Print a server's tool block, ready to send, and its fingerprint."""
    from actorcache.cli.running import consult
    from actorcache.prompt import PrefixFingerprint, encode_tools

    settings: dict[str, Any] = {"provider": provider, "mode": mode, "ttl": ttl}
    try:  # A wrong option is reported before any server starts.
        encode_tools([], **settings)
    except ValueError as error:
        fail(str(error))
    tools = consult(context.obj, lambda client, _: client.tools())
    try:
        wire, warnings = encode_tools(tools, canonical=canonical, **settings)
    except (TypeError, ValueError) as error:
        fail(str(error), 1)
    print(json.dumps(wire, indent=2))
    sent = json.dumps(wire, separators=(",", ":")).encode()
    print(f"{len(tools)} tools, {len(sent)} bytes", file=sys.stderr)
    print(f"fingerprint {PrefixFingerprint.compute(None, tools).tools}", file=sys.stderr)
    print(f"wire order  {sha256(sent).hexdigest()}", file=sys.stderr)
    for warning in warnings:
        say(f"warning: {warning}")
