"""Runs programs in the environment that `.ci/dimos` makes, in a network namespace of their own."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.networks import loopback_only
from tests.support.sims import ROOT


class DimosHost:
    def __init__(self, venv, prefix, folder):
        self.prefix = prefix  # Put it before any other command that must reach DimOS.
        self.folder = folder
        self.environment = os.environ | {
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "PYTHONDONTWRITEBYTECODE": "",  # uv compiles nothing, and each worker would do it all again.
            "PYTEST_VERSION": "1",  # Or DimOS changes the machine's settings.
            **{
                f"XDG_{kind}_HOME": str(folder / kind.lower())
                for kind in ("CACHE", "CONFIG", "DATA", "STATE")
            },
            "DIMOS_TEST_FOLDER": str(folder),  # It marks our processes, however they were started.
        }

    def start(self, *command, **options):
        """Start `dimos`, `python` or `tickcam` of that environment. The keywords are those of `Popen`."""
        return subprocess.Popen(
            [*self.prefix, *map(str, command)], env=self.environment, cwd=self.folder, text=True, **options
        )

    def run(self, *command, timeout_s=600):
        """Return the exit status, and the output with the errors."""
        # A pipe would stay open for as long as any process that it left behind.
        with (self.folder / "output.txt").open("w+") as output:
            status = self.start(*command, stdout=output, stderr=subprocess.STDOUT).wait(timeout_s)
            output.seek(0)
            return status, output.read()

    def processes(self):
        """Return all that `start` has started, and their descendants, that still run."""
        return [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("DIMOS_TEST_FOLDER") == str(self.folder)
        ]


@contextmanager
def dimos_host(folder):
    """Yield a `DimosHost` that keeps its files in `folder`, and then end what it left running."""
    if not os.environ.get("TICKCAM_DIMOS"):
        pytest.skip("TICKCAM_DIMOS does not name an environment made by .ci/dimos")
    with loopback_only() as prefix:
        host = DimosHost(Path(os.environ["TICKCAM_DIMOS"]).absolute(), prefix, Path(folder))
        try:
            yield host
        finally:
            for each in host.processes():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
