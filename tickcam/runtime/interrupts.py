"""Keeps a simulation's bookkeeping whole when Ctrl-C raises an exception between any two statements."""

import operator
from collections import deque
from collections.abc import Callable, Iterable


def run_to_completion(step: Callable[[], object]) -> None:
    """Run an idempotent step. If an exception cuts it short, run it again before that goes on."""
    try:
        step()
    except BaseException:
        step()
        raise


class CallQueue:
    """Calls that are each made exactly once, however often `run` is interrupted and repeated."""

    def __init__(self, calls: Iterable[Callable[[], object]] = ()) -> None:
        self._calls = deque(calls)
        # This takes a call off the queue and makes it in C, where no signal handler can run between the two.
        self._results = map(operator.call, iter(self._calls.popleft, None))

    def run(self, errors: list[Exception]) -> None:
        """Make the calls that are left. What they raise is added to `errors`."""
        while self._calls:
            try:
                next(self._results)
            except Exception as error:
                errors.append(error)
