"""Compiling with Numba, once for each installation."""

from collections.abc import Callable
from typing import Any

import numba

njit: Any = numba.njit  # its stubs lack some options


def cached(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    """Keep the compiled function beside the package, or else in the user's cache."""

    def compile_(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # there is nowhere to write
            return njit(error_model="numpy", **options)(function)

    return compile_
