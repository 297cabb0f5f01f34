"""Runs the user's walking policy as a child process, for as long as a simulation lasts."""

import shlex
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tickcam.errors import InputError, SimulationError


@contextmanager
def policy_process(command: str, channel: str, on_exit: Callable[[], None]) -> Iterator[None]:
    """Run a command line, with no shell, and with the control channel's name as its last argument.

    `on_exit` is called on another thread when it ends. If that was before the context did, this raises.
    """
    try:
        words = shlex.split(command)
        if not words:
            raise ValueError("It is empty")
        process = subprocess.Popen([*words, channel], stdin=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot start the policy {command!r}: {error}. "
            'Give a command line, such as "python examples/walk.py go2/policy.npz".'
        ) from None

    def watch() -> None:
        process.wait()
        on_exit()

    watcher = threading.Thread(target=watch, name="tickcam-policy", daemon=True)
    watcher.start()
    try:
        yield
        if process.returncode is not None:
            raise SimulationError(f"The policy {command!r} ended early, with status {process.returncode}.")
    finally:
        process.kill()
        watcher.join()
