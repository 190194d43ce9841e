"""Put the proxy before one server's entry, and take it away again.

Each edit is small and has an exact reverse, so nothing is kept outside the file. What the wrapped
entry would not show, such as that it had no `args`, is noted in its `--was`.
"""

import os
import re
import shutil
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import Any

from actorcache.clients.document import Document, Edit, literal
from actorcache.clients.places import Address, at

_URL_KEYS = ("httpUrl", "url")
_HEADER_KEYS = ("headers", "http_headers")
_HTTP_TYPES = ("http", "streamable-http", "streamableHttp")
# Codex names variables in these. They can't stay in a local entry, and TOML can keep them as text.
_FROM_ENVIRONMENT = ("bearer_token_env_var", "env_http_headers")
_OWN_SIGN_IN = ("oauth", "auth", "scopes", "oauth_resource", "headersHelper", "authProviderType")
_STRING = rb"""(?s:"{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\]|\\.)*"|'[^']*')"""
_FOR_THE_BRIDGE = ("--header", "--header-env", "--client-id")


class Unfit(Exception):
    """Why an entry is left as it is."""


def words(entry: dict[str, Any]) -> list[str]:
    """An entry's command line, or its URL."""
    if "command" not in entry:
        return [str(entry[key]) for key in _URL_KEYS if key in entry][:1]
    arguments = entry.get("args")
    return [*map(str, [entry["command"], *(arguments if isinstance(arguments, list) else ())])]


def is_remote(entry: dict[str, Any]) -> bool:
    return "command" not in entry and any(key in entry for key in _URL_KEYS)


def is_wrapped(entry: dict[str, Any]) -> bool:
    names = [PureWindowsPath(word).stem for word in words(entry)]
    return ("actorcache", "proxy") in pairwise(names)


def wrap(file: Document, address: Address, program: str, options: list[str]) -> list[Edit]:
    entry = at(file.data, address)
    if is_remote(entry):
        return _wrap_remote(file, address, program, ["proxy", *options])
    command, arguments = entry.get("command"), entry.get("args", [])
    if not (command and isinstance(command, str) and isinstance(arguments, list)):
        raise Unfit("it has no command with a list of args, and no url")
    if any(option.partition("=")[0] in _FOR_THE_BRIDGE for option in options):
        raise Unfit("it is local, and --header and --client-id are for a remote server")
    if entry.get("sandboxEnabled"):
        raise Unfit("its sandbox would keep the cache from its own files")
    if " " in command and not ("$" in command or os.path.exists(command) or os.path.isabs(command)):
        raise Unfit("its command has arguments in it; move them to args")
    ours, key = ["proxy", *options], (*address, "command")
    if not os.path.dirname(command) and (found := shutil.which(command)):
        ours += ["--find-in", os.path.dirname(os.path.abspath(found))]
    if "args" not in entry:
        whole = _prefixed([*ours, "--was", "no-args", "--"], file.text(key))
        return _spread(file, key, {"command": literal(program)}, whole)
    rest = file.text((*address, "args"))
    whole = _prefixed([*ours, "--"], file.text(key), rest, bool(arguments))
    return [file.set(key, literal(program)), file.set((*address, "args"), whole)]


def _wrap_remote(file: Document, address: Address, program: str, ours: list[str]) -> list[Edit]:
    entry = at(file.data, address)
    url_key = next(key for key in _URL_KEYS if key in entry)
    key, kind, before = (*address, url_key), entry.get("type"), {"command": literal(program)}
    if kind not in (None, *_HTTP_TYPES) or re.search(r"/sse/?(\?|$)", str(entry[url_key])):
        raise Unfit("the bridge speaks only streamable HTTP")
    clashes = (*_OWN_SIGN_IN, "args", "env", "env_vars", *(k for k in _URL_KEYS if k != url_key))
    if clash := next((name for name in clashes if name in entry), None):
        raise Unfit(f"its {clash!r} has no meaning for the bridge; write its entry by hand")
    edits = [] if kind is None else [file.set((*address, "type"), literal("stdio"))]
    for name in (name for name in _HEADER_KEYS if name in entry):
        # As variables, the values are still filled in by the client, and are in no command line.
        edits += file.rename((*address, name), "env")
        for header in at(entry, (name,)):
            variable = re.sub(r"\W|^(?=\d)", "_", header)  # A shell would drop any other name.
            if variable != header:
                edits += file.rename((*address, name, header), variable)
            ours += ["--header-env", header if variable == header else f"{header}={variable}"]
    variables = []
    for header, variable in at(entry, ("env_http_headers",)).items():
        variables.append(str(variable))
        ours += ["--header-env", f"{header}={variable}"]
    if token := entry.get("bearer_token_env_var"):
        variables.append(str(token))
        ours += ["--header", f"Authorization: Bearer ${{{token}}}"]
    for name in (name for name in _FROM_ENVIRONMENT if name in entry):
        if not file.is_toml or file.is_inline(key):
            raise Unfit(f"its {name!r} can be kept only in a TOML table of its own")
        edits += file.comment_out((*address, name), _mark(address))
        before["env_vars"] = literal(variables)
    was = f"{url_key},{kind}" if kind else url_key
    whole = _prefixed([*ours, "--was", was, "--url"], file.text(key))
    return edits + _spread(file, key, before, whole)


def _spread(file: Document, key: Address, before: dict[str, bytes], args: bytes) -> list[Edit]:
    """The pair at `key` becomes the args, and new pairs come before it."""
    return [file.add_before(key, before), *file.rename(key, "args"), file.set(key, args)]


def _prefixed(
    ours: list[str], theirs: bytes, rest: bytes = b"[]", has_items: bool = False
) -> bytes:
    """The text of one list: our words, their command or URL, and the `rest` of their args."""
    joint = b"," if rest[1:2] in b"\r\n" else b", "
    return b"%b, %b%b%b" % (literal(ours)[:-1], theirs, joint if has_items else b"", rest[1:])


def unwrap(file: Document, address: Address) -> list[Edit]:
    line = words(entry := at(file.data, address))
    command, args = (*address, "command"), (*address, "args")
    own = line[1 : line.index("--") + 1] if "--" in line else line[1:-1]
    was = own[own.index("--was") + 1].split(",") if "--was" in own[:-1] else []
    is_local = own[-1:] == ["--"] and len(line) > len(own) + 1
    if not (is_local or (own[-1:] == ["--url"] and set(was) & set(_URL_KEYS))):
        raise Unfit("`wrap` did not write it so; change it by hand")
    # The group is the server's command or URL, as it was written.
    prefix = rb"\[(?:\s*%b\s*,){%d}\s*(%b)(?:, ?)?" % (_STRING, len(own), _STRING)
    if (found := re.match(prefix, whole := file.text(args))) is None:
        raise Unfit("there is a comment among the proxy's own args; remove it")
    if is_local and (was != ["no-args"] or len(line) > len(own) + 2):
        return [file.set(command, found[1]), file.set(args, b"[" + whole[found.end() :])]
    edits = [file.remove(command), file.set(args, found[1])]
    edits += file.rename(args, "command" if is_local else was[0])
    if is_local:
        return edits
    if "type" in entry:
        edits.append(file.set((*address, "type"), literal(was[1] if was[1:] else "http")))
    for option, value in pairwise(own):
        header, _, variable = value.partition("=")
        if option == "--header-env" and variable:
            edits += file.rename((*address, "env", variable), header)
    edits += file.rename((*address, "env"), "http_headers" if file.is_toml else "headers")
    edits += [file.remove((*address, "env_vars"))] if "env_vars" in entry else []
    marks = re.finditer(re.escape(_mark(address)), file.source)
    return edits + [Edit(*mark.span(), b"") for mark in marks]


def _mark(address: Address) -> bytes:
    return b"# actorcache unwrap %b: " % literal(address[-1])
