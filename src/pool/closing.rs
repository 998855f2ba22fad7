//! The first step of a sleep: sections stop their allocations, and the work on their memory is waited for.

use std::sync::Arc;

use super::Pool;
use super::commons::Reach;
use super::handover::Terms;
use super::heap::Heap;
use super::state::State;
use crate::books::tag::TagId;
use crate::books::{Books, Deferred};
use crate::device::{self, Device};
use crate::error::{Error, Result};
use crate::order::{Fence, KnownWork, Runtime, Stream, graphs, runtime_streams, uses, whole_device};

/// The work that a sleep waits for.
#[derive(Clone, Copy)]
pub(crate) enum SleepWait<'a> {
    AllStreams,
    /// Those that the blocks were allocated or recorded on.
    OwnStreams,
    /// What there was when this model was last left. Nothing has been given to its memory since.
    SinceLeft(TagId, &'a KnownWork),
}

/// Fences, and the devices to wait for as a whole.
type Work = (Vec<Arc<Fence>>, Vec<Device>);

impl Pool {
    /// If this fails, the caller opens the sections again. No lock may be held.
    pub(super) fn close(&self, sections: &[usize], wait: SleepWait) -> Result<()> {
        let (mut fences, mut devices) = match wait {
            SleepWait::SinceLeft(model, work) => (self.close_model(sections, model, work)?, Vec::new()),
            _ => self.close_after_all(sections, matches!(wait, SleepWait::AllStreams))?,
        };
        graphs::advance(self.books.device)?;
        for held in fences.iter().filter(|fence| !fence.can_be_awaited()).map(|fence| fence.stream().device) {
            if !devices.iter().any(|&known| device::same(known, held)) {
                devices.push(held);
            }
        }
        for device in devices {
            whole_device::wait(device)?.then_some(()).ok_or_else(capturing)?;
        }
        fences.drain(..).try_for_each(|fence| fence.wait())?;
        self.books.finish_pooled()
    }

    fn close_after_all(&self, sections: &[usize], minds_all_streams: bool) -> Result<Work> {
        let own = self.books.device;
        whole_device::unless_capturing(own, || Ok(()))?.ok_or_else(capturing)?;
        let (mut fences, has_unknown_work) = self.state.lock().close_and_fence(sections)?;
        fences.extend(self.work_of_other_streams(sections)?);
        if minds_all_streams && !own.is_host() {
            // Their streams may be reading the blocks too.
            let is_peer = |other: &Device| !other.is_host() && !device::same(*other, own);
            let work = KnownWork::on(Books::all().map(|other| other.device).filter(is_peer))?;
            fences.extend(work.ok_or_else(capturing)?.fences_near(own).cloned());
        }
        Ok((fences, Vec::from_iter((minds_all_streams || has_unknown_work).then_some(own))))
    }

    /// A stream that has allocated for the model, in any role, has probably used its blocks too.
    fn close_model(&self, sections: &[usize], model: TagId, work: &KnownWork) -> Result<Vec<Arc<Fence>>> {
        let (device, mut state) = (self.books.device, self.state.lock());
        state.close(sections)?;
        let commons = sections.iter().flat_map(|&at| &state.sections[at].commons);
        let earlier = commons.flat_map(|commons| commons.obstacles_before(work.stamp));
        let mut fences: Vec<_> = work.fences_near(device).chain(earlier).cloned().collect();
        let own =
            state.heaps.members.iter().filter(|member| member.heap.tag.wholes().any(|whole| whole == model));
        let (runtimes, mut streams): (Vec<_>, Vec<_>) =
            own.map(|member| (member.tenant.runtime, member.heap.lock().order.promise.clone())).unzip();
        drop(state);
        for runtime in Runtime::ALL.into_iter().filter(|runtime| runtimes.contains(runtime)) {
            let (members, others) = runtime_streams::members_and_other_work(runtime, device, work.stamp)?
                .ok_or_else(capturing)?;
            streams.extend(members.into_iter().map(Some));
            fences.extend(others);
        }
        for stream in &streams {
            fences.extend(work.lacking(device, stream.as_ref())?.ok_or_else(capturing)?);
        }
        // A graph's launches are the model's own work, so only what its stream had before the capture is left.
        let is_covered = |held: Stream| {
            work.includes(held) || streams.iter().flatten().any(|promise| promise.stream == held)
        };
        let others = self.work_of_other_streams(sections)?;
        fences.extend(others.into_iter().filter(|fence| !fence.held_by_graph_of().is_some_and(is_covered)));
        Ok(fences)
    }

    /// That of the streams that the blocks were recorded or freed on.
    fn work_of_other_streams(&self, sections: &[usize]) -> Result<Vec<Arc<Fence>>> {
        let is_here = |deferred: &Deferred| match deferred {
            Deferred::Block { owner, .. } => Heap::numbered(owner.heap_number() as usize)
                .is_some_and(|heap| sections.contains(&heap.section)),
            Deferred::Allocation(_) => false,
        };
        let mut fences = self.books.pending.fences(is_here);
        let state = self.state.lock();
        let runs: Vec<_> = sections.iter().flat_map(|&at| state.layout(at).0.runs()).collect();
        drop(state);
        fences.extend(uses::fences(|address| runs.iter().any(|run| run.contains(&address)))?);
        Ok(fences)
    }
}

pub(crate) fn capturing() -> Error {
    Error::not_supported("a graph is being captured; sleep before or after the capture")
}

impl State {
    fn close(&mut self, sections: &[usize]) -> Result<()> {
        if sections.iter().any(|&at| !self.sections[at].is_paged && self.sections[at].size() > 0) {
            return Err(Error::not_supported(
                "sleep needs virtual memory management, which vmm=off or the device rules out",
            ));
        }
        self.check_not_leased(sections)?;
        self.withdraw_all(Terms::Pressed, |heap| sections.contains(&heap.section))?;
        sections.iter().for_each(|&at| self.set_asleep(at, true));
        Ok(())
    }

    /// Returns fences behind the sections' work, and whether some may be on a stream that cannot be fenced.
    fn close_and_fence(&mut self, sections: &[usize]) -> Result<(Vec<Arc<Fence>>, bool)> {
        self.close(sections)?;
        let commons = sections.iter().flat_map(|&at| &self.sections[at].commons);
        let mut fences: Vec<_> = commons.flat_map(|commons| commons.all_obstacles(Reach::Done)).collect();
        let mut has_unknown_work = false;
        for member in self.heaps.members.iter().filter(|member| sections.contains(&member.heap.section)) {
            let state = member.heap.lock();
            if member.owned > 0 {
                fences.extend(state.order.fence_now()?);
                has_unknown_work |= state.order.is_kept_for_graphs()
                    || (!state.order.knows_all_work() && member.heap.counters.live() > 0);
            }
        }
        Ok((fences, has_unknown_work))
    }
}
