//! Which heap a request belongs in.

use std::sync::Arc;

use crate::books::tag::TagId;
use crate::device::RawStream;
use crate::error::Result;
use crate::order::graphs::{self, GraphPool};
use crate::order::{Promise, Runtime, Stream, StreamId, runtime_streams};

/// Who may have a heap's free ranges at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tenant {
    pub(crate) stream: StreamId,
    pub(crate) runtime: Runtime,
}

/// A stream as a call passes it, before anything is looked up.
#[derive(Clone, Copy)]
pub(crate) struct Passed {
    pub(crate) raw: RawStream,
    /// A GPU by CUDA's number, or -1 for the CPU.
    pub(crate) device: Option<i32>,
}

/// Why a caller may allocate from a heap.
#[derive(Clone, Copy)]
pub(crate) enum Claim {
    /// By an attachment's object, from a caller that has not asked about a capture.
    Unwatched(usize),
    /// Likewise by a stream that is known to live, in the tag scope that the caller is in, if any.
    Handle(Passed, Runtime, TagId),
    Attachment(usize),
    Stream(Tenant),
}

/// There is one heap for each stream, runtime, tag and graph pool.
pub(crate) struct Seat {
    pub(crate) stream: Stream,
    pub(crate) tenant: Tenant,
    pub(crate) tag: TagId,
    pub(crate) graph: Option<Arc<GraphPool>>,
    /// A runtime's stream's, which may be newer than its heap's.
    pub(super) promise: Option<Arc<Promise>>,
}

impl Seat {
    /// For the program's own requests outside a capture.
    pub(crate) fn new(stream: Stream, id: StreamId, tag: TagId) -> Self {
        Self {
            stream,
            tenant: Tenant { stream: id, runtime: Runtime::Program },
            tag,
            graph: None,
            promise: None,
        }
    }

    /// Asks the driver which stream this is, and whether it is capturing.
    #[inline]
    pub(crate) fn on(stream: Stream, runtime: Runtime, tag: TagId) -> Result<Self> {
        let promise =
            if runtime == Runtime::Program { None } else { runtime_streams::note_use(runtime, stream)? };
        let promise = promise.filter(|promise| promise.id.is_some());
        loop {
            let id = promise.as_ref().map_or_else(|| stream.identify(), |promise| Ok(promise.id))?;
            if (id.is_none() || promise.is_some())
                && let Some(graph) = graphs::pool_on(stream, runtime)?
            {
                return Ok(Self::in_graph(stream, runtime, tag, graph));
            }
            if let Some(id) = id {
                if let StreamId::Created(_) = id {
                    graphs::revisit(stream, id)?;
                }
                return Ok(Self {
                    stream,
                    tenant: Tenant { stream: id, runtime },
                    tag,
                    graph: None,
                    promise,
                });
            }
        }
    }

    pub(crate) fn in_graph(stream: Stream, runtime: Runtime, tag: TagId, graph: Arc<GraphPool>) -> Self {
        Self {
            stream,
            tenant: Tenant { stream: graph.id_of(stream), runtime },
            tag: tag.in_graph(),
            graph: Some(graph),
            promise: None,
        }
    }
}
