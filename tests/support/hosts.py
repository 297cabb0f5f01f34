"""Runs `tickcam run` as a process of its own."""

import secrets
from contextlib import contextmanager

from tests.support.sims import process


def new_channel():
    return f"test-{secrets.token_hex(6)}"


@contextmanager
def hosted(rig, model, *options, control=False):
    """Yield the process, with the `endpoint` that it serves and the name of its control `channel`."""
    channel = new_channel()
    options += ("--control", channel) if control else ()
    command = ("run", rig, "--model", model, "--serve", "tcp/127.0.0.1:0", "--workers", "0", *options)
    with process("-m", "tickcam", *command) as host:
        line = host.stdout.readline()
        assert line.startswith("Serving: "), host.stderr.read()
        host.endpoint = line.split()[1]
        host.channel = channel
        yield host
        host.terminate()
        host.wait(60)
