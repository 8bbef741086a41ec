"""How this package is compiled. No function allocates, so none counts references to arrays."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

njit: Any = numba.njit  # its stubs lack the options for functions that Python never calls
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = njit(error_model="numpy", **_INNER)
inlined: Callable[..., Any] = njit(error_model="numpy", forceinline=True, **_INNER)

_FILES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE = b"".join(path.read_bytes() for path in _FILES if path.stem != "rounds")


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep it beside the package or in the user's cache.

    Numba's cache watches only the function's own file, so its name carries a hash of them all.
    """
    function.__qualname__ += "_" + hashlib.sha256(_SOURCE).hexdigest()[:12]
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # there is nowhere to write
        return njit(**options)(function)
