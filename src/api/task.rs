//! A user's own work on a stream: tasks, which queue it, and host functions, which are it.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::host_function::Queued;
use super::{Buffer, Stream};
use crate::device::Scope;
use crate::error::Result;

impl Stream {
    /// Calls `task` now, with the native stream and the device current, so that it can queue
    /// kernels or other work. Returns what it returns.
    ///
    /// That work counts as writing all of `buffers`: it runs behind earlier work on them, ahead of
    /// later work, and keeps their memory alive.
    pub fn submit<R>(&self, buffers: &[&Buffer], task: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        for buffer in buffers {
            self.device().check_same("the stream", buffer.device(), "a buffer")?;
            buffer.memory.check_alive()?;
        }
        let stream = if buffers.is_empty() { self.live()? } else { self.uncaptured()? };
        stream.for_work()?;
        let _scope = Scope::enter_for_user(stream.device())?;
        for buffer in buffers {
            buffer.memory.accesses.lock().precede(self, &buffer.whole())?;
        }
        // A task that panics may have queued work too.
        let outcome = catch_unwind(AssertUnwindSafe(|| task(self.native())));
        buffers.iter().for_each(|buffer| buffer.memory.accesses.lock().note(self, buffer.whole()));
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Queues `function`, which runs on another thread in the stream's turn and holds up later work
    /// until it returns. `buffers` are treated as by [`Stream::submit`].
    ///
    /// It may drop any object of this library, but calls that need the device fail there, and it
    /// must not call CUDA. Its panic is the error of the next [`Stream::synchronize`].
    pub fn launch_host_function(
        &self,
        buffers: &[&Buffer],
        function: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        self.launch_fallible(buffers, move || {
            function();
            Ok(())
        })
    }

    /// Fails only if `function` will never run, since its caller then frees what it would use.
    pub(crate) fn launch_fallible(
        &self,
        buffers: &[&Buffer],
        function: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.submit(buffers, |_| {
            let queued = Queued::new(self.device().0, function);
            self.0.inner.launch(move || queued.run())
        })?
    }
}
