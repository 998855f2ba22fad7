"""One stream-ordered memory pool for all the runtimes in a process.

Each runtime has a module, such as `aclalloc.torch`. No runtime is imported, and the library is not
loaded, until it is needed.
"""

import importlib
import importlib.util
from types import ModuleType

from ._carry import carry
from ._control import MemoryInfo, attach, configure, detach, memory_info, reset_peaks, stat, stats, trim
from ._errors import Error, OutOfMemoryError, TimeoutError, UnsupportedRuntimeError
from ._insight import check_blocks, dump_snapshot, metrics, snapshot
from ._library import include_dir, library_path
from ._memory import cpu_stream, free, malloc, record_stream
from ._models import Model, outside_models
from ._objects import CPU
from ._pressure import Shortage, add_pressure_callback, collect_garbage, remove_pressure_callback
from ._shared import Shared, find_shared, open_shared
from ._tags import configure_tag, sleep, tag, tags, wake

# A test holds this against the crate's.
__version__ = "0.1.0"

__all__ = [
    "CPU",
    "Error",
    "MemoryInfo",
    "Model",
    "OutOfMemoryError",
    "Shared",
    "Shortage",
    "TimeoutError",
    "UnsupportedRuntimeError",
    "add_pressure_callback",
    "attach",
    "carry",
    "check_blocks",
    "collect_garbage",
    "configure",
    "configure_tag",
    "cpu_stream",
    "detach",
    "dump_snapshot",
    "find_shared",
    "free",
    "include_dir",
    "library_path",
    "malloc",
    "memory_info",
    "metrics",
    "outside_models",
    "open_shared",
    "record_stream",
    "remove_pressure_callback",
    "reset_peaks",
    "sleep",
    "snapshot",
    "stat",
    "stats",
    "tag",
    "tags",
    "trim",
    "wake",
]


def __getattr__(name: str) -> ModuleType:
    """Lets `aclalloc.torch.install()` follow a plain `import aclalloc`."""
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
