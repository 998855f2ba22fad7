"""A `MemPool` that keeps each tag's tensors in segments of their own.

PyTorch reuses a pool's segments for any tensor, but a segment has one tag. So each tag gets a *part*, a
further `MemPool`. While the pool is in use, a *route* leads each tag that may be in scope to its part.
A tagged segment in the pool itself came by no route and may hold anything, so its tag cannot sleep.
"""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from ctypes import byref, c_bool
from typing import Any

from . import _frames, _scopes, _tags
from ._errors import NOT_SUPPORTED, Error
from ._insight import snapshot
from ._library import function
from ._torch_route import route_or_obstacle

PoolId = tuple[int, int]

_BEGIN, _END = "_cuda_beginAllocateCurrentThreadToPool", "_cuda_endAllocateToPool"


def new_pool(torch: Any, allocator: Any, options: dict[str, Any]) -> Any:
    return _router(torch).new_pool(allocator, options)


@dataclasses.dataclass(eq=False)
class _Use:
    """An open `use_mem_pool`."""

    thread: int
    device: int
    id: PoolId
    pool: Any
    """None if it is not one of ours."""
    graph: Any
    """The graph whose capture it began in. Any later capture keeps its own pool."""
    routed: dict[int, Any] = dataclasses.field(default_factory=dict)


class _Router:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._pools: weakref.WeakValueDictionary[PoolId, Any] = weakref.WeakValueDictionary()
        # Also of the dead ones, whose tensors may live on.
        self._ids: set[PoolId] = set()
        self._uses: list[_Use] = []
        _tags.sleep_checks.append(self._refuse_shared_segments)
        if hasattr(torch._C, _BEGIN):
            self._begin_route, self._end_route = getattr(torch._C, _BEGIN), getattr(torch._C, _END)
            for module in (torch._C, torch.cuda.memory):
                setattr(module, _BEGIN, self._begin)
                setattr(module, _END, self._end)
            _scopes.watchers.append(self._route_tag_in_scope)

    def new_pool(self, allocator: Any, options: dict[str, Any]) -> Any:
        pool = _pool_type(self._torch)(allocator, **options)
        # A part lends nothing, since the borrower would have another tag.
        own_options = {name: value for name, value in options.items() if name != "use_on_oom"}
        pool.new_part = functools.partial(self._torch.cuda.MemPool, allocator, **own_options)
        pool.parts = {}
        self._pools[pool.id] = pool
        self._ids.add(pool.id)
        return pool

    def _begin(self, device: int, pool_id: PoolId) -> None:
        pool = self._pools.get(pool_id)
        graph = None if pool is None else self._capturing_graph()
        if pool is not None:
            self._refuse_loading_without_routes()
        self._begin_route(device, pool_id)
        self._uses.append(_Use(threading.get_ident(), device, pool_id, pool, graph))
        self._route(_frames.open_tags)

    def _end(self, device: int, pool_id: PoolId) -> None:
        for use in self._uses[::-1]:
            if (use.device, use.id) == (device, pool_id):
                self._uses.remove(use)
                for part in use.routed.values():
                    self._end_route(device, part.id)
                    self._torch._C._cuda_releasePool(device, part.id)
                break
        self._end_route(device, pool_id)
        self._route(_frames.open_tags)

    def _route_tag_in_scope(self) -> None:
        if any(use.pool is not None and use.thread == threading.get_ident() for use in self._uses[:]):
            self._refuse_loading_without_routes()
            self._route(set)

    def _refuse_loading_without_routes(self) -> None:
        is_loading = c_bool()
        function("aclallocGetScopeNumber")(byref(is_loading))
        if is_loading and isinstance(obstacle := route_or_obstacle(self._torch), str):
            raise Error(
                f"a model cannot load into a mem_pool(), whose other tensors would sleep with it; {obstacle}",
                NOT_SUPPORTED,
            )

    def _route(self, other_tags: Callable[[], set[int]]) -> None:
        """PyTorch takes the newest route that fits, so only a device's innermost use may get more."""
        thread = threading.get_ident()
        for use in {use.device: use for use in self._uses[:] if use.thread == thread}.values():
            if use.pool is not None:
                for tag in {function("aclallocGetScopeNumber")(None), *other_tags()} - {0, *use.routed}:
                    self._add_route(use, tag)

    def _add_route(self, use: _Use, tag: int) -> None:
        route = route_or_obstacle(self._torch)
        if isinstance(route, str):
            return
        if (part := use.pool.parts.get(tag)) is None:
            with self._torch.cuda.device(use.device):
                part = use.pool.parts[tag] = use.pool.new_part()
        if route(use.device, part.id[0], part.id[1], tag, use.graph is None):
            use.routed[tag] = part
            if hasattr(use.graph, "_retain_pool"):
                use.graph._retain_pool(part)

    def _capturing_graph(self) -> Any:
        cuda = self._torch.cuda
        if not cuda.is_current_stream_capturing():
            return None
        # An older PyTorch cannot name the graph, whose pools the program must then keep alive.
        return getattr(cuda.CUDAGraph, "get_currently_capturing_graph", object)()

    def _refuse_shared_segments(self, tag: str, device: int) -> None:
        # A tag that only streams give is safe, since PyTorch keeps their segments apart.
        if not _scopes.may_have_given(tag):
            return
        segments = self._torch.cuda.memory_snapshot()
        shared = {segment["address"] for segment in segments if segment["segment_pool_id"] in self._ids}
        devices = [found for found in snapshot()["devices"] if found["device"] == device] if shared else []
        blocks = (block for found in devices for block in found["blocks"] if block["tag"] == tag)
        if any(int(block["address"], 16) in shared for block in blocks):
            obstacle = route_or_obstacle(self._torch)
            cure = obstacle if isinstance(obstacle, str) else "fill the pool only through use_mem_pool"
            raise Error(
                f'tag "{tag}" cannot sleep: a mem_pool() may have put other tensors into its segments; {cure}',
                NOT_SUPPORTED,
            )


@functools.cache
def _router(torch: Any) -> _Router:
    return _Router(torch)


@functools.cache
def _pool_type(torch: Any) -> Any:
    class MemPool(torch.cuda.MemPool):  # type: ignore[misc]
        def snapshot(self, *arguments: Any, **options: Any) -> list[Any]:
            segments = list(super().snapshot(*arguments, **options))
            for part in list(self.parts.values()):
                segments += part.snapshot(*arguments, **options)
            return segments

    return MemPool
