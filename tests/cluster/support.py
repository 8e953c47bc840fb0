"""Shared by the quick tests and those on real clusters."""

import os
import sys
import time
from pathlib import Path

HAZESWEEP = [sys.executable, "-m", "sweeps"]
AWKWARD = """it's a "b" $(touch pwned) `touch pwned` %j $$HOME"""

# Writes down the first line of every request, and forwards nothing.
RECORDING_PROXY = """
import socketserver, sys
class Recorder(socketserver.StreamRequestHandler):
    def handle(self):
        with open(sys.argv[2], "ab") as log:
            log.write(self.rfile.readline())
        self.wfile.write(b"HTTP/1.1 204 No Content\\r\\n\\r\\n")
server = socketserver.ThreadingTCPServer((sys.argv[1], 0), Recorder)
print("http://%s:%d" % server.server_address, flush=True)
server.serve_forever()
"""


def wait_for(condition, explain=lambda: "", seconds=900):
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if found := condition():
            return found
        assert time.monotonic() < deadline, explain()
        # On a busy machine, asking without a break would slow what is waited for.
        time.sleep(min(max(0.2, time.monotonic() - asked), 5))


def bare_environment(home, proxy):
    """Without whatever protects the test run itself, so that only the product's own care is left."""
    guards = ("RAY_", "WANDB_", "AWS_", "HF_", "NO_PROXY", "SLURM_", "SBATCH_")
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(guards)}
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], proxy)
    return kept | proxies | {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{kept['PATH']}"}


def holding(folder, secret):
    return [
        path for path in Path(folder).rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]
