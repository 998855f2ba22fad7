//! Leaving a model, having a shortage put it to sleep, and entering it again.

use std::cell::Cell;
use std::ffi::CString;
use std::ptr::null_mut;

use aclalloc::ffi::*;

use crate::bytes::Actor;
use crate::doors::{self, Exit};
use crate::fake;
use crate::figures::{ALL_TAGS, stat};
use crate::program::{Access, Door, MODEL, PAGE};
use crate::work::ok;
use crate::world::World;

impl World {
    pub fn enter_model(&mut self) {
        let (name, handle) = (CString::new(MODEL).unwrap(), Cell::new(0));
        self.until_done(|| unsafe {
            ok(aclallocRequestModel(
                handle.as_ptr(),
                name.as_ptr(),
                ACLALLOC_MODEL_LOADING,
                ACLALLOC_NO_TIMEOUT,
            ));
            let code = aclallocAwaitModel(handle.get(), u32::MAX, &mut false);
            if code != 0 {
                ok(aclallocReleaseScope(handle.get()));
            }
            code
        });
        self.stay = handle.get();
    }

    pub fn swap(&mut self) {
        if self.capture.is_some() || self.program.limit.is_some() || !self.has_only_pages() {
            return;
        }
        tell!("leave the model, run short and enter it again");
        self.wait_for_unknown_streams();
        let scope = self.scope;
        self.enter_scope(None);
        ok(aclallocReleaseScope(self.stay));
        let failure = self.failure.take();
        // Every other failure is kept for the wake.
        let (in_sleep, in_wake) =
            if failure.is_some_and(|(nth, _)| nth % 2 == 0) { (failure, None) } else { (None, failure) };
        let (size, _) = fake::failing(in_sleep, run_short);
        ALL_TAGS.into_iter().for_each(|tag| self.figures.allow_growth(tag, size));
        self.failure = in_wake;
        self.enter_model();
        self.enter_scope(scope);
        ok(aclallocResetPeaks(0));
        self.figures.reset_peaks();
        self.figures.allow_return(Some(MODEL));
    }

    /// The program's part: a model's sleep waits for the known streams, and for those that have allocated or
    /// recorded its blocks.
    fn wait_for_unknown_streams(&self) {
        for bytes in self.bytes.iter().filter(|bytes| bytes.tag == Some(MODEL)) {
            let is_known = |stream| self.is_promised(stream) && self.is_alive(stream);
            for (actor, event) in bytes.queued.before(Access::Write) {
                let is_live = bytes.heirs_from.is_none();
                if !matches!(actor, Actor::Stream(stream) if is_known(stream) || (is_live && (stream == bytes.own || bytes.recorded.contains(&stream))))
                {
                    event.wait();
                }
            }
        }
    }
}

/// Asks for one byte more than all idle memory, under a limit that allows no growth. Returns that size.
fn run_short() -> usize {
    let (reserved, live) = (stat(None, "reserved_bytes"), stat(None, "live_bytes"));
    aclalloc::configure(&format!("limit={}", reserved.max(PAGE))).unwrap();
    let outcome = doors::allocate(Door::Malloc, reserved - live + 1, null_mut(), null_mut());
    aclalloc::configure("limit=none").unwrap();
    outcome.into_iter().for_each(|receipt| ok(receipt.free(Exit::AfterDevice)));
    reserved - live + 1
}
