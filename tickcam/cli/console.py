"""How every command talks: results on stdout; progress, warnings and one-line errors on stderr."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console

from tickcam.errors import InputError, SceneError, TickcamError, printable

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130

_WORKER_TRACEBACK = '\n  File "'  # A worker's error ends with one, for callers in Python.

# Names and paths are the user's text, so nothing is read as markup.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: object, style: str = "dim") -> None:
    """Show a message as one line."""
    line = " ".join(filter(None, map(str.strip, str(text).split("\n"))))
    messages.print(printable(line), style=style, soft_wrap=True)


def warn(text: object, *_where: object) -> None:
    say(f"warning: {text}", "yellow")


def show_paths(**paths: Path | None) -> None:
    """List the files that a command wrote, each after its label."""
    for label, path in paths.items():
        if path:
            results.print(f"{label + ':':<9}{printable(path)}", soft_wrap=True)


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def _is_interrupt(error: BaseException | None) -> bool:
    """An extension module turns a Ctrl-C during its import into an ImportError."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__))


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Let a service manager's SIGTERM, or a closed terminal's SIGHUP, finish the files as Ctrl-C does."""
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
    """Show warnings and log messages tidily, and turn what a user can cause into a line and an exit code.

    It may be nested, to give a part of a command its own status for a failure that is not bad input.
    """
    log = logging.getLogger("tickcam")
    level, handlers = log.level, log.handlers
    log.handlers = [_LogLines()]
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
