"""The result of `encode_tools` passes a type checker as the `tools` of both SDKs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import anthropic
import openai

import actorcache

USE = """\
from typing import Any

from anthropic.resources.messages.messages import Messages
from openai.resources.chat.completions.completions import Completions
from openai.resources.responses.responses import Responses

from actorcache.prompt import encode_tools


def send(messages: Messages, chat: Completions, responses: Responses) -> None:
    wire, warnings = encode_tools([])
    warnings[0].absent  # refused
    messages.create(model="m", max_tokens=1, messages=[], tools=wire)
    chat.create(model="m", messages=[], tools=wire)
    responses.create(model="m", input="", tools=wire)

    dicts: list[dict[str, Any]] = []
    messages.create(model="m", max_tokens=1, messages=[], tools=dicts)  # refused
    chat.create(model="m", messages=[], tools=dicts)  # refused
    responses.create(model="m", input="", tools=dicts)  # refused
"""
# To read the whole of both SDKs takes mypy half a minute, so it reads only these files.
# The lines marked "refused" show that they are enough for it to judge `tools`.
FOLLOWED = {
    actorcache: ["prompt/__init__.py", "prompt/markers.py"],
    anthropic: [
        "_types.py",
        "_utils/*.py",
        "resources/messages/messages.py",
        "types/*tool*_param.py",
    ],
    openai: [
        *("_types.py", "_utils/*.py", "resources/chat/completions/completions.py"),
        *("resources/responses/responses.py", "types/chat/*tool*_param.py"),
        "types/responses/*tool_param.py",
    ],
}


def followed_modules():
    for package, patterns in FOLLOWED.items():
        folder = Path(package.__file__).parent
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            parts = path.relative_to(folder.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


def test_mypy_takes_the_result_as_the_tools_of_both_sdks(tmp_path):
    (tmp_path / "use.py").write_text(USE)
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {Path(actorcache.__file__).parents[1]}\n"
        "strict = True\nfollow_imports = skip\n"
        f"[mypy-{','.join(followed_modules())}]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "use.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    faulty = {int(line) for line in re.findall(r"use\.py:(\d+): error", run.stdout)}
    refused = {n for n, line in enumerate(USE.splitlines(), 1) if line.endswith("# refused")}
    assert faulty == refused, run.stdout + run.stderr
