"""Has the scopes around a backward pass count on the threads that PyTorch runs it on.

Those threads serve every pass of the process in turn. PyTorch numbers the passes, so the library asks it for the
number at each allocation. A hook on the pass's first nodes ties that number to the scopes.
"""

import ctypes
import functools
from ctypes import byref, c_size_t
from pathlib import Path
from typing import Any

from ._carry import Carried
from ._library import checked

_open_in_task = checked("aclallocOpenScopeInTask")
_close = checked("aclallocCloseFrameScope")

_PRESENT_PASS = "_ZN5torch8autograd25get_current_graph_task_idEv"


def watch(torch: Any) -> None:
    run = torch.autograd._engine_run_backward

    @functools.wraps(run)
    def run_in_scopes(outputs: Any, *arguments: Any, **options: Any) -> Any:
        carried = Carried() if torch._C._is_multithreading_enabled() else None
        if carried is None or not carried.handles:
            return run(outputs, *arguments, **options)
        handle, present_pass, scopes, hooks = carried.handles[0], _present_pass(torch), [], []

        def tie(_gradients: object) -> None:
            scope = c_size_t()
            _open_in_task(byref(scope), present_pass, handle)
            scopes.append(scope)

        try:
            for node in filter(None, (_first_node(torch, output) for output in outputs)):
                hooks.append(node.register_prehook(tie))
            return run(outputs, *arguments, **options)
        finally:
            for hook in hooks:
                hook.remove()
            for scope in scopes:
                _close(scope)
            carried.release()

    torch.autograd._engine_run_backward = run_in_scopes


def _first_node(torch: Any, output: Any) -> Any:
    """None for an output that PyTorch will refuse in its own words."""
    if not isinstance(output, torch.Tensor):
        return getattr(output, "node", None)
    return output.grad_fn or (
        torch.autograd.graph.get_gradient_edge(output).node if output.requires_grad else None
    )


@functools.cache
def _present_pass(torch: Any) -> int | None:
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    return ctypes.cast(library[_PRESENT_PASS], ctypes.c_void_p).value
