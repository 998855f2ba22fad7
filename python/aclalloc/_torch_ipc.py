"""Prepares a process that has not called `install()` for the CUDA tensors that it is sent."""

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

# How `aclalloc/torch/sending.hpp` starts its handles.
_OURS = b"aclalloc:"


def send_with(torch: Any, receive: Callable[..., Any]) -> None:
    """Has the receiver call `receive` with PyTorch's own function for rebuilding, and its arguments."""

    def reduce(tensor: Any) -> Any:
        recipe = torch.multiprocessing.reductions.reduce_tensor(tensor)
        return (receive, recipe) if _names_our_memory(recipe) else recipe

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reduce)


def _names_our_memory(part: object) -> bool:
    if isinstance(part, tuple):
        return any(map(_names_our_memory, part))
    return isinstance(part, bytes) and part.startswith(_OURS)
