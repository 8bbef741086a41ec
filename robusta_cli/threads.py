"""How our work uses the machine: the device, the threads, and torch's global settings.

Whatever computes with torch runs inside `computing`, on one thread. A loop whose steps are large
asks for more with `threads_for`. The count depends on the size alone, never on the machine's load,
because it decides the order of sums and so the result. Only `computing`, `choose_device` and
`flushing_denormals` import torch.
"""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

from robusta_cli.errors import RobustaError

if TYPE_CHECKING:
    import torch

# Multiply-adds in a step that earn it one thread. Threads that spin while they wait lose a time
# slice at every operation on a busy machine, so they need far larger steps than those that sleep.
GRAIN_SLEEPING = 2e7
GRAIN_SPINNING = 1e9
WORKER_NUMBER = "ROBUSTA_WORKER"  # set by the launcher, so that workers take turns at the GPUs
_SLEEP_SOON = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "2000",  # some microseconds: the gap between two operations of a step
    "OPENBLAS_THREAD_TIMEOUT": "16",
}
_CEILING = ContextVar("ceiling", default=0)  # the caller's count of threads, while ours is set
_TURN = threading.RLock()  # the settings are the process's, so its threads take turns


def tune_process() -> None:
    """Make the choices that cannot be undone. For our own processes, before torch is imported."""
    if "torch" in sys.modules:  # then the process is someone else's
        return
    # The libraries bring many objects, and looking among them for cycles slows start and exit.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if not os.environ.keys() & _SLEEP_SOON:
        os.environ.update(_SLEEP_SOON)


@cache
def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def choose_device(name: str = "auto") -> "torch.device":
    """Return the device that `device=auto|cpu|cuda` stands for."""
    import torch

    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise RobustaError("device=cuda: torch finds no GPU here. Use device=cpu.")
    return torch.device("cuda", int(os.environ.get(WORKER_NUMBER, 0)) % torch.cuda.device_count())


@contextmanager
def computing(device: str = "cpu") -> Iterator["torch.device"]:
    """Give our code the settings it is written for, and the caller's back afterwards.

    Those are float32 in full precision, gradients, exact denormals, one thread, and on a GPU
    deterministic kernels. It yields the device, and may be nested.
    """
    import torch

    chosen = choose_device(device)
    backends = cast(Any, torch.backends)
    with _TURN, ExitStack() as stack:
        _change(stack, torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
        for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul):
            if kernels.fp32_precision in ("tf32", "bf16"):  # their rounding would void the bounds
                set_precision = partial(setattr, kernels, "fp32_precision")
                _change(stack, set_precision, kernels.fp32_precision, "ieee")
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(chosen.type, enabled=False))
        if torch.get_default_device().type != "cpu":  # this mode slows every call down
            stack.enter_context(torch.device("cpu"))
        if chosen.type == "cuda":
            stack.enter_context(_deterministic_kernels())
        stack.enter_context(flushing_denormals(False))
        stack.enter_context(threads_for(0))
        yield chosen


@contextmanager
def threads_for(multiply_adds: float) -> Iterator[int]:
    """Give torch, BLAS and OpenMP the threads that steps of this size repay, and yield the count.

    A step through a network takes about rows x weights, and three times that to train. Enter this
    around a loop, not inside it.
    """
    sleeping = os.environ.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE"
    earned = multiply_adds / (GRAIN_SLEEPING if sleeping else GRAIN_SPINNING)
    count = max(1, int(min(earned, allowed_threads())))
    with ExitStack() as undo:
        undo.callback(_CEILING.reset, _CEILING.set(allowed_threads()))
        if torch := sys.modules.get("torch"):
            _change(undo, torch.set_num_threads, torch.get_num_threads(), count)
        undo.enter_context(_pools(len(sys.modules)).limit(limits=count))
        yield count


@contextmanager
def one_thread() -> Iterator[None]:
    """Allow no loop a second thread, so that its sums do not depend on the cores at hand."""
    with ExitStack() as undo:
        undo.callback(_CEILING.reset, _CEILING.set(1))
        yield


def allowed_threads() -> int:
    """The most threads to use at once: the user's setting, within `usable_cores`."""
    if ceiling := _CEILING.get():
        return ceiling
    if torch := sys.modules.get("torch"):
        return min(torch.get_num_threads(), usable_cores())
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal() and int(setting):
        return min(int(setting), usable_cores())
    return usable_cores()


@contextmanager
def flushing_denormals(flush: bool = True) -> Iterator[None]:
    """Treat denormal numbers as zero, for a training loop: decayed weights slow a CPU by a third.

    Keep proofs and predictions outside, since the float just above a threshold of 0 is denormal.
    """
    import torch

    def switch(on: bool) -> None:
        torch.set_flush_denormal(on)
        # GNU's threads keep the mode that they were born in, so have new ones started.
        for pool in _pools(len(sys.modules)).lib_controllers:
            if pool.prefix == "libgomp" and hasattr(pool.dynlib, "omp_pause_resource_all"):
                pool.dynlib.omp_pause_resource_all(1)

    flushed = sys.float_info.min / 2 == 0  # torch has no getter
    with ExitStack() as undo:
        _change(undo, switch, flushed, flush)
        yield


def _change(undo: ExitStack, setter: Callable[[Any], Any], current: Any, wanted: Any) -> None:
    if current != wanted:
        setter(wanted)
        undo.callback(setter, current)


@lru_cache(maxsize=1)
def _pools(modules_imported: int) -> Any:
    """The native thread pools. Looking for them is slow, and only an import brings new ones."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _deterministic_kernels() -> Iterator[None]:
    import torch

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read once, at the first product
    cudnn = torch.backends.cudnn
    mode = torch.get_deterministic_debug_mode()
    with ExitStack() as undo:
        _change(undo, torch.set_deterministic_debug_mode, mode, max(mode, 1))  # 1 only warns
        _change(undo, lambda on: setattr(cudnn, "benchmark", on), cudnn.benchmark, False)
        yield
