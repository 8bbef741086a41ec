"""A second device that computes on the CPU, and lists the mixtures that CUDA refuses.

It finds tensors left on the wrong device. It says nothing of CUDA's kernels, memory or speed.
"""

import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
FAKED = {"device": GPU, "is_cuda": True, "is_cpu": False}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "_parse_to", "__set__", "backward"}
TO_NUMPY = {"numpy", "__array__"}
SHAPE_ONLY = {"view_as", "expand_as", "reshape_as"}


def on_gpu(tensor):
    """The mark is on the storage, so that views and parameters share it."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(*trees):
    found = []
    for tree in trees:
        if isinstance(tree, Tensor):
            found.append(tree)
        elif isinstance(tree, list | tuple):
            found += tensors_in(*tree)
    return found


def is_gpu(device):
    return on_gpu(device) if isinstance(device, Tensor) else torch.device(device).type == "cuda"


def placed(tensor, gpu, source=None):
    if source is not None and tensor.untyped_storage() is source.untyped_storage():
        tensor = tensor if on_gpu(source) == gpu else tensor.clone()
    tensor.untyped_storage().on_gpu = gpu
    return tensor


class FakeGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations = 0  # on the GPU
        self.faults = set()

    def report(self, fault):
        ours = [f for f in traceback.extract_stack() if "robusta_cli" in f.filename][:-3:-1]
        places = (f"{f.filename.rpartition('robusta_cli')[2]}:{f.lineno}" for f in ours)
        self.faults.add(" in ".join([fault, *places]))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in FAKED and on_gpu(args[0]):
            return FAKED[function.__self__.__name__]
        if name in MAY_MIX:
            return function(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return placed(args[0], name == "cuda", args[0])
        if name == "grad":  # of torch.autograd: each gradient lies with its input
            found = function(*args, **kwargs)
            return tuple(
                gradient if gradient is None else placed(gradient, on_gpu(tensor))
                for gradient, tensor in zip(found, tensors_in(args[1]), strict=True)
            )
        target = kwargs.get("device")
        if target is not None:
            kwargs["device"] = "cpu"
        elif name in ("to", "type_as") and isinstance([*args, 0][1], str | torch.device | Tensor):
            target = args[1]
            args = (args[0], target if isinstance(target, Tensor) else "cpu", *args[2:])
        inputs = [args[0]] if name in SHAPE_ONLY else tensors_in(*args, *kwargs.values())
        places = {on_gpu(tensor) for tensor in inputs}
        gpu = True in places if target is None else is_gpu(target)
        if gpu:
            self.operations += 1
            if kwargs.get("generator") is not None:
                self.report(f"{name} draws on the GPU with a generator of the CPU")
            suspect = False in places or name in TO_NUMPY
            if target is None and suspect and (fault := fault_of(name, args, inputs)):
                self.report(fault)
        result = function(*args, **kwargs)
        if target is not None and isinstance(result, Tensor):
            return placed(result, gpu, inputs[0] if inputs else None)
        for tensor in tensors_in(result) if gpu else ():
            if not any(tensor is other for other in inputs):
                placed(tensor, True)
        return result


def fault_of(name, args, inputs):
    if name in TO_NUMPY:
        return "a tensor on the GPU is given to NumPy"
    if name in ("__getitem__", "__setitem__"):
        if not on_gpu(args[0]) and any(on_gpu(i) and i.dim() for i in tensors_in(args[1])):
            return "a tensor on the CPU is indexed from the GPU"
        parts = args[1] if isinstance(args[1], tuple) else (args[1],)
        sliced = not any(isinstance(part, list) or getattr(part, "ndim", 0) for part in parts)
        inputs = [] if sliced else tensors_in(args[0], args[2:])  # filling a slice is a copy
    if any(map(on_gpu, inputs)) and any(not on_gpu(tensor) and tensor.dim() for tensor in inputs):
        return f"{name} mixes tensors of the CPU and the GPU"
    return None
