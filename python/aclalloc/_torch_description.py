"""Takes a module apart into a small description and its tensors' storages, and puts it together again."""

import importlib
import io
import pickle
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from ._errors import Error

# As PyTorch aligns its blocks on a GPU.
_ALIGNMENT = 512
# The place of the GPU that is current, which may be another one in each process.
_CURRENT_GPU = "cuda"


@dataclass
class Description:
    # By place, such as "cpu" or "cuda:1": the bytes that its storages take in a row.
    sizes: dict[str, int] = field(default_factory=dict)
    # The place, offset and size of each storage.
    storages: list[tuple[str, int, int]] = field(default_factory=list)
    # The module and then a list of its tensors, pickled with numbers in place of the storages.
    pickled: bytes = b""

    def add(self, place: str, size: int) -> int:
        offset = self.sizes.get(place, 0)
        self.sizes[place] = offset + (size // _ALIGNMENT + 1) * _ALIGNMENT
        self.storages.append((place, offset, size))
        return len(self.storages) - 1


def take_apart(torch: Any, module: Any) -> tuple[Description, list[Any]]:
    """Tensors that share a storage still do, and one tensor under two names is still one."""
    description, file = Description(), io.BytesIO()
    storages: list[Any] = []
    numbers: dict[tuple[Any, int, int], int] = {}
    tensors: dict[int, Any] = {}
    parametrize = torch.nn.utils.parametrize

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, torch.Tensor):
                tensors[id(part)] = part
            if not isinstance(part, (torch.TypedStorage, torch.UntypedStorage)):
                return None
            storage = getattr(part, "_untyped_storage", part)
            identity = storage.device, storage.data_ptr(), storage.nbytes()
            if identity not in numbers:
                numbers[identity] = description.add(_place_of(torch, storage.device), storage.nbytes())
                storages.append(storage)
            return numbers[identity], torch.uint8 if storage is part else part.dtype

        def reducer_override(self, part: Any) -> Any:
            if not (isinstance(part, torch.nn.Module) and parametrize.is_parametrized(part)):
                return NotImplemented
            # `weight_norm` adds a local function to these hooks, and shared weights cannot be loaded anyway.
            state = vars(part) | {"_load_state_dict_pre_hooks": OrderedDict()}
            plain_class = parametrize.type_before_parametrizations(part)
            return _parametrized_module, (plain_class, list(part.parametrizations)), state

    pickler = Pickler(file, pickle.HIGHEST_PROTOCOL)
    try:
        pickler.dump(module)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError) as error:
        cure = "add hooks and other local functions after shared() has returned"
        raise Error(f"the loader's result cannot be pickled for other processes: {error}; {cure}") from error
    pickler.dump(list(tensors.values()))
    description.pickled = file.getvalue()
    # The class is garbage in a cycle, and must not keep the private weights alive.
    tensors.clear()
    found, storages = storages, []
    return description, found


def put_together(torch: Any, description: Description, wholes: dict[str, Any]) -> tuple[Any, list[Any]]:
    """Returns the module and its tensors, which lie in the storage that `wholes` has for each place."""
    storages = [wholes[place][offset : offset + size] for place, offset, size in description.storages]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return torch.TypedStorage(wrap_storage=storages[name[0]], dtype=name[1], _internal=True)

    unpickler = Unpickler(io.BytesIO(description.pickled))
    try:
        return unpickler.load(), unpickler.load()
    except (ImportError, AttributeError) as error:
        cure = "only the first process runs the loader, so import the module's classes before shared()"
        raise Error(f"the loader's result cannot be put together in this process: {error}; {cure}") from error
    finally:
        storages.clear()


def _parametrized_module(plain_class: Any, names: list[str]) -> Any:
    """PyTorch gives each such module a class of its own, which no other process can import."""
    parametrize = importlib.import_module("torch.nn.utils.parametrize")
    module = plain_class.__new__(plain_class)
    parametrize._inject_new_class(module)
    for name in names:
        parametrize._inject_property(module, name)
    return module


def _place_of(torch: Any, device: Any) -> str:
    if device.type not in ("cpu", "cuda"):
        raise Error(f"only CPU and CUDA tensors can be shared, and the loader's result has one on {device}")
    is_current = device.type == "cuda" and device.index == torch.cuda.current_device()
    return _CURRENT_GPU if is_current else str(device)
