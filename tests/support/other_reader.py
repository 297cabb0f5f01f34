"""gsply, another project's reader of splat files, with its loops compiled for one thread.

Numba takes a minute to parallelise them, and far less to run them as they are.
"""

from unittest import mock

import numba


def _serial(decorator):
    return lambda *args, **options: decorator(*args, **options | {"parallel": False})


with mock.patch.multiple(numba, jit=_serial(numba.jit), njit=_serial(numba.njit)):
    import gsply
    import gsply.sog_reader

__all__ = ["gsply"]
