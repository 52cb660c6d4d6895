"""A device with CUDA's rules and the CPU's arithmetic, for machines that have no GPU.

Its name is `cpu:1`. Torch ignores that index, so a flag on each storage says where a tensor lies.
"""

from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
FLAGS = ["--trainer.strategy=SingleDeviceStrategy", "--trainer.strategy.device=cpu:1"]
MOVES = ("to", "cpu", "type_as")
# These take tensors of both devices under CUDA too.
CROSSING = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to")
INDEXING = ("__getitem__", "__setitem__")
# Any other operation takes a host tensor with no dimensions as a number.
JOINING = ("cat", "stack", "dot", "matmul", "__matmul__")
# Their result, or its size, is needed on the host.
READING = {"item", "tolist", "equal", "allclose", "nonzero", "bincount", "unique", "masked_select"}
READING |= {"__bool__", "__float__", "__int__", "__index__", "__format__", "__contains__"}
FROM_PYTHON = ("tensor", "new_tensor", "as_tensor")


def on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class PretendGPU(TorchFunctionMode):
    """Raises where CUDA would, and on float64, which Apple's GPUs lack.

    Attributes:
        operations: How many ran on the device.
        draws: The names of those that drew random numbers there.
        waits: How often each kind of operation made the host wait for the device.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.draws = 0, set()
        self.waits = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        given = tensors_in(args[0] if name == "__deepcopy__" else (args, kwargs))
        there = any(map(on_device, given))
        if name == "__get__" and there and func.__self__ is Tensor.device:
            return DEVICE
        if name in MOVES:
            there = self._destination(name, args, kwargs)
            result = func(*args, **kwargs)
            queued = there and kwargs.get("non_blocking")
            self.waits[name] += there != on_device(args[0]) and not queued
            return self._place(
                name, result if there == on_device(args[0]) else result.clone(), there
            )
        if there:
            self._obey_cuda(name, args, given)
            self.waits[name] += self._waits(name, args, given)
        if name in ("copy_", *INDEXING):
            there = on_device(args[0])
        elif kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]) == DEVICE
        self.waits[name] += there and name in FROM_PYTHON
        if there and kwargs.get("generator") is not None:
            self.draws.add(name)
        return self._place(name, func(*args, **kwargs), there)

    def _destination(self, name, args, kwargs):
        for target in (*args[1:], *kwargs.values()):
            if isinstance(target, Tensor):
                return on_device(target)
            if isinstance(target, torch.device | str):
                return torch.device(target) == DEVICE
        return name != "cpu" and on_device(args[0])

    def _waits(self, name, args, given):
        masked = name in INDEXING and any(each.dtype == torch.bool for each in tensors_in(args[1]))
        crosses = name in ("copy_", *INDEXING) and not all(map(on_device, given))
        return name in READING or masked or crosses

    def _obey_cuda(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the device to numpy")
        left = [each for each in given if not on_device(each) and (each.ndim or name in JOINING)]
        if left and name not in CROSSING and not (name in INDEXING and on_device(args[0])):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")

    def _place(self, name, result, there):
        for tensor in tensors_in(result) if there else ():
            if tensor.dtype == torch.float64:
                raise TypeError(f"{name}: the device has no float64")
            tensor.untyped_storage().on_device = True
        self.operations += there
        return result
