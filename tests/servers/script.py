"""A stdio MCP server that does as a test tells it. It needs only the standard library.

A tool answers "NAME run N", so an answer shows which run it came from; `echo` answers with its
arguments, and `fail` with `isError`. Every other request gets an empty result. A test steers it
with requests of its own, which reach it through the proxy like any unknown method:

    script/hold   {method}  don't answer the next such request; announce it by `script/held`
    script/say    {lines}   write these lines as they are: the answer to a held request, or anything
    script/set    {...}     replace `tools` or `version`
    script/reset            forget the runs
    script/exit   {status}  die

While the proxy lists the tools, requests wait but responses pass. So a response with the id
"script", whose result is `{method, params}`, steers the server too; it gets no answer.
"""

import argparse
import json
import os
import signal
import sys
import time
from collections import Counter

READ_ONLY = {"read": True, "write": False, "plain": None, "echo": True, "fail": True, "last": True}
LINGER_SECONDS = 60


def describe(name, read_only):
    tool = {"name": name, "inputSchema": {"type": "object"}}
    return tool if read_only is None else {**tool, "annotations": {"readOnlyHint": read_only}}


def say(line):
    sys.stdout.buffer.write(line.encode() + b"\n")
    sys.stdout.buffer.flush()


class Server:
    def __init__(self, page_size):
        self.page_size = page_size
        self.tools = [describe(*tool) for tool in READ_ONLY.items()]
        self.version = "1"
        self.runs = Counter()
        self.holds = Counter()

    def answer(self, message):
        if message.get("id") == "script":
            self.result(**message["result"])
        if "id" not in message or "method" not in message:
            return None
        method, params = message["method"], message.get("params") or {}
        if method == "tools/call":
            self.runs[params.get("name")] += 1
        if self.holds[method]:
            self.holds[method] -= 1
            say(json.dumps({"jsonrpc": "2.0", "method": "script/held", "params": message}))
            return None
        result = self.result(method, params)
        if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
            result["resultType"] = "complete"
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def result(self, method, params):
        match method:
            case "initialize":
                return {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "scripted", "version": self.version},
                }
            case "tools/list":
                start = int(params.get("cursor") or 0)
                end = start + self.page_size
                more = {"nextCursor": str(end)} if end < len(self.tools) else {}
                return {"tools": self.tools[start:end], **more}
            case "tools/call":
                name = params["name"]
                text = f"{name} run {self.runs[name]}"
                if name == "echo":
                    text = json.dumps(params.get("arguments"))
                return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}
            case "script/hold":
                self.holds[params["method"]] += 1
            case "script/say":
                for line in params["lines"]:
                    say(line)
            case "script/set":
                vars(self).update(params)
            case "script/reset":
                self.runs.clear()
                self.holds.clear()
            case "script/exit":
                os._exit(params["status"])
        return {}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--log", default=os.devnull, help="append each line received to this file")
    parser.add_argument("--page-size", type=int, default=100, help="tools on a page of tools/list")
    parser.add_argument("--stubborn", action="store_true", help="outlive stdin, ignore SIGTERM")
    parser.add_argument("--worker", action="store_true", help="start a process and never stop it")
    parser.add_argument("--lifeline", help="a FIFO that each process holds open while it lives")
    parser.add_argument("--greet", help="write this to stderr")
    options = parser.parse_args()

    # Tests look for tracebacks on stderr, so a closed pipe must end the server without one.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if options.greet:
        print(options.greet, file=sys.stderr, flush=True)
    if options.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if options.lifeline:
        lifeline = os.open(options.lifeline, os.O_WRONLY)
    worker = os.fork() if options.worker else None
    if worker == 0:
        time.sleep(LINGER_SECONDS)
        return
    if options.lifeline:
        os.write(lifeline, f"{os.getpid()} {worker or ''}".encode())

    server = Server(options.page_size)
    with open(options.log, "ab", buffering=0) as log:
        for line in sys.stdin.buffer:
            log.write(line)
            try:
                message = json.loads(line)
            except ValueError:
                continue
            if isinstance(message, list):
                answer = [answer for answer in map(server.answer, message) if answer]
            else:
                answer = isinstance(message, dict) and server.answer(message)
            if answer:
                say(json.dumps(answer))
    if options.stubborn:
        time.sleep(LINGER_SECONDS)


if __name__ == "__main__":
    main()
