"""Console output and exit codes: results go to stdout; progress, warnings and one-line errors to stderr."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console

from tickcam.errors import InputError, SceneError, SimulationError, TickcamError, printable

log = logging.getLogger("tickcam")

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

_WORKER_TRACEBACK = '\n  File "'  # Starts the traceback that ends a worker's error message.

# Names and paths are the user's text, so nothing is read as markup.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: object, style: str = "dim") -> None:
    """Print a message to stderr, as one line."""
    line = " ".join(filter(None, map(str.strip, str(text).split("\n"))))
    messages.print(printable(line), style=style, soft_wrap=True)


def warn(text: object, *_where: object) -> None:
    """Print a warning. The extra arguments let it serve as `warnings.showwarning`."""
    say(f"warning: {text}", "yellow")


def show_paths(**paths: Path | None) -> None:
    """List the files that a command wrote, each after its label."""
    for label, path in paths.items():
        if path:
            results.print(f"{label + ':':<9}{printable(path)}", soft_wrap=True)


class _ConsoleLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show = warn if record.levelno >= logging.WARNING else say
        show(record.getMessage())


def _is_interrupt(error: BaseException | None) -> bool:
    """An extension module turns a Ctrl-C during its import into an ImportError."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__))


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, so that output files are closed as after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGHUP)}

    def interrupt(*_: object) -> None:
        # A closed terminal sends SIGHUP twice, and the second must not interrupt the closing of the files.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number, handler in previous.items():
        if handler != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def report_errors(failure_status: int = EXIT_FAILED) -> Iterator[None]:
    """Print warnings and log records as single lines, and turn a TickcamError into a line and an exit code.

    `failure_status` is the exit code of an error that is not bad input. Nest it to give part of a command
    its own.
    """
    level = log.level
    handlers = log.handlers
    log.handlers = [_ConsoleLogHandler()]
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = warn  # type: ignore[assignment]
            yield
    except TickcamError as error:
        say(f"error: {str(error).partition(_WORKER_TRACEBACK)[0]}", "bold red")
        is_bad_input = isinstance(error, InputError | SceneError)
        raise typer.Exit(EXIT_BAD_INPUT if is_bad_input else failure_status) from None
    except (KeyboardInterrupt, ImportError) as error:
        if not _is_interrupt(error):
            raise
        say("Interrupted.", "yellow")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    finally:
        log.handlers = handlers
        log.setLevel(level)


@contextmanager
def redirect_mujoco_messages() -> Iterator[None]:
    """Send MuJoCo's warnings to our log instead of MUJOCO_LOG.TXT, and raise its fatal errors as ours."""
    import mujoco

    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: log.warning("MuJoCo: %s", text))
    try:
        yield
    except mujoco.FatalError as error:
        raise SimulationError(f"MuJoCo stopped: {error}") from None
    finally:
        mujoco.set_mju_user_warning(previous)
