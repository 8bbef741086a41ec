"""Compiling with Numba, once for each installation."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np

njit: Any = numba.njit  # its stubs lack some options
Record = Any  # one element of an array of records

# These are for functions that allocate nothing, and so need not count references to arrays.
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = njit(error_model="numpy", **_INNER)
inlined: Callable[..., Any] = njit(error_model="numpy", forceinline=True, **_INNER)


def cached(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    """Keep the compiled function beside the package, or else in the user's cache, if there is room.

    Numba's cache watches only the function's own file. So its name gets a hash of each file beside
    it that has compiled code.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        files = sorted(Path(function.__code__.co_filename).parent.glob("*.py"))
        code = b"".join(text for text in map(Path.read_bytes, files) if __name__.encode() in text)
        function.__qualname__ += "_" + hashlib.sha256(code).hexdigest()[:12]
        dispatcher = njit(error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # there is nowhere to write
            dispatcher.enable_caching()
            dispatcher._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)
        return dispatcher

    return compile_


# For a function that Python calls, and that allocates nothing.
entry = cached(nogil=True, _nrt=False, no_cfunc_wrapper=True)


def record(**fields: type) -> np.dtype:
    """Return the type of a record, which compiled code reads and writes as a C struct."""
    return np.dtype(list(fields.items()), align=True)
