"""Moving tensors between the host and the device, with as few waits as can be.

The host queues work for a GPU and runs ahead of it. Each read, and each ordinary copy, makes it
wait until that queue is empty, and the GPU then idles while it fills again.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

HOST = torch.device("cpu")
Tree = TypeVar("Tree")


def upload(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Queue a copy to the device, if the values are not there yet."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.device == HOST:
        tensor = tensor.contiguous().pin_memory()
    # Apple's GPUs would read the source later, when it may be gone.
    return tensor.to(device, non_blocking=tensor.device == HOST and device.type != "mps")


def download(tree: Tree) -> Tree:
    """Nested lists, tuples and dicts with their tensors on the host, for one wait in all."""
    away = {id(leaf): leaf.detach() for leaf in _tensors(tree) if leaf.device != HOST}
    if not away:
        return tree
    # Each starts at a multiple of its own item size.
    away = dict(sorted(away.items(), key=lambda item: -item[1].element_size()))
    # A last axis of 1 has a stride of 1, which `contiguous` alone does not give a single number.
    flat = [each.contiguous()[..., None].view(torch.uint8).flatten() for each in away.values()]
    pieces = torch.cat(flat).cpu().split([len(each) for each in flat])
    here = {
        key: piece.view(like.dtype).view(like.shape).clone()
        for (key, like), piece in zip(away.items(), pieces, strict=True)
    }
    return tree_map_only(Tensor, lambda leaf: here.get(id(leaf), leaf), tree)


def _tensors(tree: Any) -> Iterator[Tensor]:
    """Several times quicker than `tree_leaves`, which shows at a batch of one."""
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors(branch)


def rows_of(tensor: Tensor, mask: np.ndarray) -> Tensor:
    """`tensor[mask]`, for a mask on the host."""
    return tensor if mask.all() else tensor[upload(mask.nonzero()[0], tensor.device)]


class HostBuffers(nn.Module):
    """A module whose buffers named in `on_host` stay there, since Python decides by them."""

    on_host: tuple[str, ...] = ()

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        kept = {name: self._buffers[name] for name in self.on_host}
        super()._apply(change, recurse)
        self._buffers.update(kept)
        return self
