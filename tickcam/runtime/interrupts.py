"""Ctrl-C safety: `KeyboardInterrupt` may be raised between any two statements of the user's thread.

So the engine first works a change out, with no side effects, and then commits it in one idempotent step.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterable


def run_to_completion(step: Callable[[], object]) -> None:
    """Run an idempotent step. If an exception interrupts it, run it again and then re-raise."""
    try:
        step()
    except BaseException:
        step()
        raise


class CallQueue:
    """Calls that are each made exactly once, however often `run` is interrupted and repeated."""

    def __init__(self, calls: Iterable[Callable[[], object]] = ()) -> None:
        self._calls = deque(calls)
        # This pops a call and makes it within C code, so that no signal handler can run between the two.
        self._results = map(operator.call, iter(self._calls.popleft, None))

    def run(self, errors: list[Exception]) -> None:
        """Make the remaining calls. What they raise is appended to `errors`."""
        while self._calls:
            try:
                next(self._results)
            except Exception as error:
                errors.append(error)
