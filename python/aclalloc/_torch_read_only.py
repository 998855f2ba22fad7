"""Tensors whose in-place methods raise. The hardware would stop the write too, but with the process."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._errors import Error

_OPERATORS = "add and floordiv lshift mod mul or pow rshift sub truediv xor".split()
_WRITING = ["__setitem__", *(f"__i{name}__" for name in _OPERATORS)]
# These end in an underscore, and change no element.
_HARMLESS = (
    "as_strided_ detach_ rename_ requires_grad_ resize_ resize_as_ set_ share_memory_ squeeze_ swapaxes_ "
    "swapdims_ t_ transpose_ unsqueeze_"
).split()

# The key and the addresses of each module that is shared, under a number of its own.
keys: dict[int, tuple[str, list[range]]] = {}


def protect(torch: Any, tensors: Iterable[Any]) -> None:
    """Reading costs what it did, since the classes take no part in PyTorch's dispatch."""
    classes = _classes(torch)
    for tensor in tensors:
        tensor.requires_grad = False
        if type(tensor) in classes and tensor.layout == torch.strided:
            tensor.__class__ = classes[type(tensor)]


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def write(tensor: Any, *arguments: Any, **options: Any) -> Any:
        # It may have been given memory of its own since, as by `half()`.
        address = tensor.data_ptr()
        for key, ranges in list(keys.values()):
            if any(address in addresses for addresses in ranges):
                raise Error(
                    f"the weights of {key!r} are shared with other processes, and so read-only; change them "
                    "in the loader, write to a clone, or call eval() if a layer keeps running statistics"
                )
        return method(tensor, *arguments, **options)

    return write


@functools.cache
def _classes(torch: Any) -> dict[type, type]:
    plain, data = torch.Tensor, torch.Tensor.data
    in_place = [name for name in dir(plain) if name[0] != "_" and name[-1] == "_" and name not in _HARMLESS]

    def guarded_data(tensor: Any) -> Any:
        alias = data.__get__(tensor)
        alias.__class__ = read_only
        return alias

    members = {name: _checked(getattr(plain, name)) for name in [*in_place, *_WRITING]} | {
        "__module__": __name__,
        "__torch_function__": torch._C._disabled_torch_function_impl,
        "data": property(guarded_data, data.__set__),
    }
    # What is saved or copied is an ordinary tensor.
    as_plain = {
        "__reduce_ex__": lambda tensor, protocol: tensor.detach().__reduce_ex__(protocol),
        "__deepcopy__": lambda tensor, memo: copy.deepcopy(tensor.detach(), memo),
    }
    read_only = type("ReadOnlyTensor", (plain,), members | as_plain)
    return {plain: read_only, torch.nn.Parameter: type("ReadOnlyParameter", (torch.nn.Parameter,), members)}
