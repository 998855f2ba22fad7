//! The back-end trait on a CUDA device.

use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use cudarc::driver::sys::cudaError_enum::*;
use cudarc::driver::sys::{
    CUevent_flags, CUstream_flags, CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags,
};

use super::driver::output;
use super::gpu::Gpu;
use crate::device::unfreed::keep_for_program;
use crate::device::*;
use crate::error::{Error, Result};

const STREAM_NON_BLOCKING: c_uint = CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
const EVENT_DISABLE_TIMING: c_uint = CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint;
const CAPTURE_ACTIVE: c_int = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as c_int;
const DESTRUCTOR_IS_UNORDERED: c_uint = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as c_uint;
const MOVE_REFERENCE: c_uint = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as c_uint;

/// `CUgraphEdgeData`. An ordinary edge is all zeros.
type EdgeData = [u8; 8];

fn edge(node: usize, data: EdgeData) -> Edge {
    Edge { from: Node(node), awaits_end: data == EdgeData::default() }
}

impl Gpu {
    fn check_alive(&self, event: RawEvent) -> Result<()> {
        if self.has_outlived(event) { Err(Error::destroyed_by_reset("the event")) } else { Ok(()) }
    }

    fn create_stream_with(&self, flags: c_uint, priority: u32) -> Result<RawStream> {
        // SAFETY: the context is current.
        self.in_context(|driver| unsafe {
            let (mut least, mut greatest) = (0, 0);
            driver.cuCtxGetStreamPriorityRange(&mut least, &mut greatest).check()?;
            let priority = greatest + (least - greatest) * priority as c_int / LEAST_PRIORITY as c_int;
            output(|stream| driver.cuStreamCreateWithPriority(stream, flags, priority))
        })
        .map(RawStream)
    }
}

impl Backend for Gpu {
    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn stable_id(&self) -> Result<String> {
        // SAFETY: the device exists.
        let uuid = output(|uuid| unsafe { self.driver.cuDeviceGetUuid_v2(uuid, self.id) })?;
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        Ok(["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }

    fn is_host(&self) -> bool {
        false
    }

    fn call_counts(&self) -> CallCounts {
        self.driver.counters.read()
    }

    fn enter(&self) -> Result<Entered> {
        self.push_context()
    }

    fn leave(&self, entered: Entered) {
        self.pop_context(entered);
    }

    fn forget_context(&self) {
        Self::forget_scope();
    }

    fn make_current(&self) -> Result<()> {
        self.set_context()
    }

    fn is_started(&self) -> Result<bool> {
        self.life();
        if self.primary.peek().is_some() {
            return Ok(true);
        }
        // SAFETY: the device exists.
        Ok(output(|is_active| unsafe { self.driver.cuDevicePrimaryCtxGetState(self.id, &mut 0, is_active) })?
            != 0)
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.relaxed(|driver| unsafe { driver.cuCtxSynchronize() }.check())
    }

    fn has_event_for_all_streams(&self) -> bool {
        self.driver.can_record_on_context()
    }

    fn record_on_all_streams(&self, event: RawEvent) -> Result<()> {
        let context = self.primary_context()?;
        self.check_alive(event)?;
        // SAFETY: both are alive.
        self.relaxed(|driver| unsafe { driver.cuCtxRecordEvent(context, event.0) }.check())
    }

    fn life(&self) -> Life {
        Life { ordinal: self.ordinal, resets: self.primary.resets(&self.driver) }
    }

    fn lookout(&self) -> Lookout {
        self.primary_context()
            .map_or(Lookout::BLIND, |context| self.driver.lookout(context, self.primary.id()))
    }

    fn total_memory(&self) -> usize {
        self.total_memory
    }

    fn shares_host_memory(&self) -> bool {
        self.is_integrated
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let mut info = MemoryInfo { free: 0, total: 0 };
        // SAFETY: the context is current.
        self.relaxed(|driver| unsafe { driver.cuMemGetInfo_v2(&mut info.free, &mut info.total) }.check())?;
        Ok(info)
    }

    fn allocate(&self, size: usize) -> Result<Address> {
        // SAFETY: the context is current.
        self.relaxed(|driver| output(|address| unsafe { driver.cuMemAlloc_v2(address, size) }))
    }

    fn free(&self, address: Address) -> Result<()> {
        // SAFETY: the driver checks the address.
        self.relaxed(|driver| unsafe { driver.cuMemFree_v2(address) }.check())
    }

    fn paging(&self) -> Option<Paging> {
        self.paging
    }

    fn reserve(&self, size: usize) -> Result<Address> {
        self.reserve_near(size, self.paging.map_or(0, |paging| paging.granule), 0)
    }

    fn create_handle(&self, size: usize) -> Result<PhysicalHandle> {
        self.create_handle_at(size, self.location())
    }

    fn release_handle(&self, handle: PhysicalHandle) -> Result<()> {
        // SAFETY: by the trait's contract the handle is live.
        self.relaxed(|driver| unsafe { driver.cuMemRelease(handle.0) }.check())
    }

    fn map(&self, address: Address, size: usize, handle: PhysicalHandle) -> Result<()> {
        // SAFETY: by the trait's contract the handle is live; the driver checks the range.
        self.relaxed(|driver| unsafe { driver.cuMemMap(address, size, 0, handle.0, 0) }.check())
    }

    fn grant_access(&self, address: Address, size: usize, peers: &[i32]) -> Result<()> {
        let peers = peers.iter().map(|&peer| self.find_gpu(|gpu| gpu.ordinal == peer).map(Gpu::location));
        let users = [Ok(self.location())].into_iter().chain(peers).collect::<Result<Vec<_>>>()?;
        self.set_access_of(&users, address, size, Access::ReadWrite)
    }

    fn unmap(&self, address: Address, size: usize) -> Result<()> {
        // SAFETY: by the trait's contract no work is pending on the range.
        self.relaxed(|driver| unsafe { driver.cuMemUnmap(address, size) }.check())
    }

    fn create_stream(&self, priority: u32) -> Result<RawStream> {
        self.create_stream_with(STREAM_NON_BLOCKING, priority)
    }

    fn create_blocking_stream(&self) -> Result<RawStream> {
        self.create_stream_with(0, 0)
    }

    fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract the stream is alive.
        self.in_context(|driver| unsafe { driver.cuStreamDestroy_v2(stream.0) }.check())
    }

    fn is_stream_done(&self, stream: RawStream) -> Result<bool> {
        // SAFETY: by the trait's contract the stream is alive.
        self.relaxed_on(stream, |driver| unsafe { driver.cuStreamQuery(stream.0) }.readiness())
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract the stream is alive.
        self.relaxed_on(stream, |driver| unsafe { driver.cuStreamSynchronize(stream.0) }.check())
    }

    fn launch(&self, stream: RawStream, task: Task) -> Result<()> {
        unsafe extern "C" fn run(task: *mut c_void) {
            // SAFETY: this is the box below, and outside a graph the driver calls once.
            let task = unsafe { Box::from_raw(task.cast::<Task>()) };
            // The panic hook has reported a panic, which must not reach the driver.
            let _ = catch_unwind(AssertUnwindSafe(task));
        }

        if self.is_capturing(stream)? {
            return Err(Error::not_supported(
                "a host function runs once, so it cannot be captured in a graph; use cuLaunchHostFunc",
            ));
        }
        let task = Box::into_raw(Box::new(task));
        // SAFETY: by the trait's contract the stream is alive, and `run` takes this kind of box.
        self.in_context(|driver| unsafe { driver.cuLaunchHostFunc(stream.0, Some(run), task.cast()) }.check())
            // SAFETY: the driver has refused the box.
            .inspect_err(|_| drop(unsafe { Box::from_raw(task) }))
    }

    fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut capture = 0;
        // SAFETY: by the trait's contract the stream is alive.
        let reply =
            self.on_stream(stream, |driver| unsafe { driver.cuStreamIsCapturing(stream.0, &mut capture) })?;
        // The legacy stream is barred while a blocking stream captures.
        if reply.is(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
            Ok(true)
        } else {
            reply.check().map(|()| capture != 0)
        }
    }

    fn capture(&self, stream: RawStream) -> Result<Capture> {
        let (mut state, mut id, mut graph) = (0, 0, 0);
        // SAFETY: by the trait's contract the stream is alive, and the last two outputs may be NULL.
        let reply = self.on_stream(stream, |driver| unsafe {
            driver.cuStreamGetCaptureInfo_v2(stream.0, &mut state, &mut id, &mut graph, 0, 0)
        })?;
        if reply.is(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
            return Ok(Capture::Barred);
        }
        reply.check().map(|()| match state {
            0 => Capture::None,
            CAPTURE_ACTIVE => Capture::Active { id, graph },
            _ => Capture::Barred,
        })
    }

    fn frontier(&self, stream: RawStream) -> Result<Option<(u64, Vec<Edge>)>> {
        let (mut state, mut id, mut nodes, mut data, mut count) = (0, 0, ptr::null(), ptr::null(), 0);
        // SAFETY: by the trait's contract the stream is alive.
        let reply = self.on_stream(stream, |driver| unsafe {
            driver.cuStreamGetCaptureInfo_v3(
                stream.0, &mut state, &mut id, &mut 0, &mut nodes, &mut data, &mut count,
            )
        })?;
        reply.check()?;
        // SAFETY: both arrays have `count` items until the next call on the stream.
        let read = |at| unsafe { edge(*nodes.add(at), *data.cast::<EdgeData>().add(at)) };
        let is_shown = state == CAPTURE_ACTIVE && (count == 0 || !(nodes.is_null() || data.is_null()));
        Ok(is_shown.then(|| (id, (0..count).map(read).collect())))
    }

    fn dependencies(&self, node: Node) -> Result<Vec<Edge>> {
        let mut room = 4;
        loop {
            let (mut nodes, mut data, mut count) = (vec![0; room], vec![EdgeData::default(); room], room);
            // SAFETY: by the trait's contract the node is alive, and both arrays have `count` items.
            self.in_context(|driver| unsafe {
                driver
                    .cuGraphNodeGetDependencies_v2(
                        node.0,
                        nodes.as_mut_ptr(),
                        data.as_mut_ptr().cast(),
                        &mut count,
                    )
                    .check()
            })?;
            if count < room {
                return Ok((0..count).map(|at| edge(nodes[at], data[at])).collect());
            }
            room *= 4;
        }
    }

    fn tie_to_graph(&self, graph: usize, token: Box<dyn Send>) -> Result<()> {
        unsafe extern "C" fn destroy(token: *mut c_void) {
            // SAFETY: this is the box below, and the driver calls once.
            drop(unsafe { Box::from_raw(token.cast::<Box<dyn Send>>()) });
        }

        let gpu = self.find_gpu(|gpu| gpu.id == self.id)?;
        gpu.in_context(|driver| {
            let token = Box::into_raw(Box::new(token)).cast();
            // SAFETY: the object owns the box once it exists, and its one reference goes to the graph,
            // which the caller's capture keeps alive, or is released.
            unsafe {
                let object = output(|object| {
                    driver.cuUserObjectCreate(object, token, Some(destroy), 1, DESTRUCTOR_IS_UNORDERED)
                })
                .inspect_err(|_| destroy(token))?;
                let retained = driver.cuGraphRetainUserObject(graph, object, 1, MOVE_REFERENCE).check();
                let release = move || driver.cuUserObjectRelease(object, 1).check();
                retained.inspect_err(|_| _ = release().inspect_err(|_| keep_for_program(gpu, release)))
            }
        })
    }

    fn stream_id(&self, stream: RawStream) -> Result<u64> {
        let mut id = 0;
        // SAFETY: by the trait's contract the stream is alive.
        self.on_stream(stream, |driver| unsafe { driver.cuStreamGetId(stream.0, &mut id) })?.check()?;
        Ok(id)
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        if self.has_outlived(event) {
            return Ok(());
        }
        // SAFETY: by the trait's contract both are alive.
        self.on_stream(stream, |driver| unsafe { driver.cuStreamWaitEvent(stream.0, event.0, 0) })?.check()
    }

    fn create_event(&self, timed: bool) -> Result<RawEvent> {
        let flags = if timed { 0 } else { EVENT_DISABLE_TIMING };
        // SAFETY: the context is current.
        let event =
            self.in_context(|driver| output(|event| unsafe { driver.cuEventCreate(event, flags) }))?;
        Ok(RawEvent(event, self.life()))
    }

    fn destroy_event(&self, event: RawEvent) -> Result<()> {
        if self.has_outlived(event) {
            return Ok(());
        }
        // SAFETY: by the trait's contract the event is alive.
        self.in_context(|driver| unsafe { driver.cuEventDestroy_v2(event.0) }.check())
    }

    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        self.check_alive(event)?;
        // SAFETY: by the trait's contract both are alive.
        self.on_stream(stream, |driver| unsafe { driver.cuEventRecord(event.0, stream.0) })?.check()
    }

    fn is_event_done(&self, event: RawEvent) -> Result<bool> {
        if self.has_outlived(event) {
            return Ok(true);
        }
        // SAFETY: by the trait's contract the event is alive.
        self.relaxed(|driver| unsafe { driver.cuEventQuery(event.0) }.readiness())
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        if self.has_outlived(event) {
            return Ok(());
        }
        // SAFETY: by the trait's contract the event is alive.
        self.relaxed(|driver| unsafe { driver.cuEventSynchronize(event.0) }.check())
    }

    fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f64> {
        self.check_alive(start).and_then(|()| self.check_alive(end))?;
        // SAFETY: by the trait's contract the events are alive.
        self.relaxed(|driver| output(|elapsed| unsafe { driver.cuEventElapsedTime(elapsed, start.0, end.0) }))
            .map(f64::from)
    }
}
