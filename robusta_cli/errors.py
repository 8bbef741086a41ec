"""Errors that are the user's to fix. The command line prints them without a traceback."""


class RobustaError(ValueError):
    """A mistake in what was asked. The message names the cause and the remedy."""


class DataError(RobustaError):
    """Data that is missing, damaged, ambiguous or unusable."""


class StoreError(RobustaError):
    """Something stored that cannot be read, or a place that cannot be written."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch has no class for this on the CPU, only a RuntimeError's words."""
    words = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)
