"""How this package is compiled. No function allocates, so none counts references to arrays."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robusta_cli.compiling import cached, njit

_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = njit(error_model="numpy", **_INNER)
inlined: Callable[..., Any] = njit(error_model="numpy", forceinline=True, **_INNER)

_FILES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE = b"".join(path.read_bytes() for path in _FILES if path.stem != "rounds")


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. Numba's cache watches only the function's own file,
    so its name carries a hash of them all."""
    function.__qualname__ += "_" + hashlib.sha256(_SOURCE).hexdigest()[:12]
    return cached(nogil=True, _nrt=False, no_cfunc_wrapper=True)(function)
