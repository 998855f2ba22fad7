//! Announced captures of CUDA graphs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Device;
use super::host_function::release_outside;
use crate::cann::handles::new_handle;
use crate::cann::log_failed_release;
use crate::device::callback::check_outside;
use crate::error::Result;
use crate::order::Runtime;
use crate::order::graphs::{self, GraphPoolId};
use crate::router;

/// The first half of a pool's id, which neither the C interface nor PyTorch's hooks use.
const OF_RUST: u64 = 1;

/// Memory that several CUDA graphs share. They must not run at the same time, and a launch of one may
/// overwrite the blocks that a later capture has allocated.
///
/// A capture needs none: the library detects it, and gives it a pool of its own. The memory is free again
/// when this has been dropped, the graphs are destroyed and their launches have ended. Live blocks stay valid.
#[derive(Debug)]
pub struct GraphPool {
    device: Device,
    number: u64,
    captures: AtomicUsize,
}

impl GraphPool {
    /// An empty pool on `device`.
    pub fn new(device: Device) -> Self {
        Self { device, number: new_handle() as u64, captures: AtomicUsize::new(0) }
    }

    /// The device whose streams can capture into the pool.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Runs `capture`, which begins and ends the capture of a graph on this thread.
    ///
    /// The blocks that the capturing streams allocate come from this pool, and nothing that the library
    /// does on any thread spoils the capture. The scope also ends if `capture` panics.
    pub fn capture<T>(&self, capture: impl FnOnce() -> T) -> Result<T> {
        struct Scope<'a>(&'a GraphPool);
        impl Drop for Scope<'_> {
            fn drop(&mut self) {
                log_failed_release("a capture", router::end_capture(self.0.device.0, self.0.id()));
            }
        }
        check_outside()?;
        router::begin_capture(self.device.0, self.id(), Runtime::Program);
        self.captures.fetch_add(1, Relaxed);
        let _scope = Scope(self);
        Ok(capture())
    }

    fn id(&self) -> GraphPoolId {
        GraphPoolId(OF_RUST, self.number)
    }
}

impl Drop for GraphPool {
    fn drop(&mut self) {
        let (device, id, captures) = (self.device.0, self.id(), *self.captures.get_mut());
        let release = move || (0..captures).try_for_each(|_| graphs::release_graph_pool(device, id));
        release_outside(move || log_failed_release("a graph pool", release()));
    }
}
