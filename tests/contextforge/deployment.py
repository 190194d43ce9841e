"""The real gateway and its upstreams, as processes on loopback."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import yaml

ROOT = Path(__file__).parents[2]
ADMIN = "admin@example.com"
SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
    "BASIC_AUTH_PASSWORD",
)


class Process:
    def __init__(self, log, arguments, **options):
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(
                [sys.executable, *arguments], stdout=output, stderr=output, **options
            )

    def wait_for(self, probe):
        while not (found := probe()):
            assert self.child.poll() is None, self.log.read_text()[-3000:]
            time.sleep(0.1)
        return found

    @property
    def url(self):
        return self.wait_for(lambda: re.search(r"listening on (\S+)\n", self.log.read_text()))[1]

    def stop(self):
        self.child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(3)
        self.child.kill()
        self.child.wait()


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.secrets = {name: f"aA1!{secrets.token_urlsafe(32)}" for name in SECRETS}
        self.tokens = {}

    def spawn(self, *arguments, **options):
        process = Process(self.folder / f"{secrets.token_hex(4)}.log", arguments, **options)
        self.callback(process.stop)
        return process

    def upstream(self, kind):
        return self.spawn(str(Path(__file__).with_name("upstream.py")), kind)

    def proxy(self, upstream, *options):
        command = "-m", "actorcache", "proxy", "--listen", "127.0.0.1:0"
        return self.spawn(*command, "--url", upstream.url, *options)

    def start_gateway(self, plugins):
        shutil.copytree(ROOT / "plugins", self.folder / "plugins")
        (self.folder / "plugins.yaml").write_text(yaml.safe_dump(plugins))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        environment = {
            **os.environ,
            **self.secrets,
            "DATABASE_URL": f"sqlite:///{self.folder}/gateway.db",
            "CACHE_TYPE": "memory",
            "RATE_LIMITING_REDIS_ENABLED": "false",
            "SSRF_ALLOW_LOCALHOST": "true",
            "MCPGATEWAY_CATALOG_ENABLED": "false",
            "LOG_LEVEL": "INFO",
            "PLUGINS_ENABLED": "true",
            "PLUGINS_CONFIG_FILE": "plugins.yaml",
            "PLATFORM_ADMIN_EMAIL": ADMIN,
            "IDENTITY_PROPAGATION_ENABLED": "true",
            "TOOL_TIMEOUT": "4",
        }
        script = str(Path(sys.executable).with_name("mcpgateway"))
        listen = "--host", "127.0.0.1", "--port", str(port)
        self.gateway = self.spawn(script, *listen, cwd=self.folder, env=environment)
        self.client = self.enter_context(
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False)
        )
        self.token_maker = self.spawn(
            *("-m", "mcpgateway.utils.create_jwt_token", "--username", ADMIN, "--admin"),
            *("--exp", "120", "--secret", self.secrets["JWT_SECRET_KEY"]),
            cwd=self.folder,
            env=environment,
        )

    def wait_for_gateway(self):
        def healthy():
            with suppress(httpx2.TransportError):
                return self.client.get("/health").is_success

        self.gateway.wait_for(healthy)
        self.token_maker.child.wait()
        self.tokens[ADMIN] = re.search(r"eyJ\S+", self.token_maker.log.read_text())[0]

    def post(self, path, body, user=ADMIN):
        headers = {"Authorization": f"Bearer {self.tokens[user]}"} if user else {}
        response = self.client.post(path, json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def add_user(self, email):
        account = {"email": email, "password": f"aA1!{secrets.token_urlsafe(24)}"}
        self.post("/auth/email/admin/users", {**account, "password_change_required": False})
        team = self.post("/teams/", {"name": "team"})["id"]
        self.post(f"/teams/{team}/members", {"email": email, "role": "member"})
        self.tokens[email] = self.post("/auth/email/login", account, None)["access_token"]

    def register(self, name, server):
        self.post("/gateways", {"name": name, "url": server.url, "transport": "STREAMABLEHTTP"})

    def call(self, tool, user=ADMIN, **arguments):
        """The text of the tool's answer, or None if the call failed."""
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        self.reply = self.post("/rpc", request, user)
        result = self.reply.get("result", {"isError": True})
        return None if result.get("isError") else result["content"][0]["text"]

    def logged(self, event):
        """How many records of the cache's, in the gateway's own log, have this text."""
        lines = self.gateway.log.read_text().splitlines()
        return sum('"name": "actorcache"' in line and event in line for line in lines)
