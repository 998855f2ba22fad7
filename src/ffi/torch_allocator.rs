//! What the C++ allocator in `aclalloc/torch.hpp` needs beyond the hooks of the pluggable one.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use crate::api::dispatch::{sending, torch};
use crate::books::tag::TagId;
use crate::books::{Books, Deferred};
use crate::cann::memory::span;
use crate::device::{RawStream, get_gpu};
use crate::error::Error;
use crate::ffi::raw::{array, store, store_or_null};
use crate::ffi::{aclError, aclrtStream};
use crate::guard::{attempt, guard, guard_or};
use crate::order::graphs::{self, GraphPoolId};
use crate::order::{Runtime, Stream, runtime_streams};
use crate::pool::Pool;
use crate::router;

/// A device's pool, in bytes unless they are counts.
#[repr(C)]
pub struct aclallocTorchFigures {
    /// What it holds.
    pub reserved: usize,
    /// The part of that which no live block of any runtime has.
    pub idle: usize,
    /// The part of `reserved` that is for small blocks.
    pub reservedForSmallBlocks: usize,
    /// The most that it has held since the peaks were reset.
    pub peakReserved: usize,
    /// All that it has ever taken from the driver.
    pub taken: usize,
    /// How often it has taken some.
    pub growthCount: usize,
    /// How often it has given some back.
    pub releaseCount: usize,
}

/// Addresses of the pool that serve one purpose.
#[repr(C)]
pub struct aclallocTorchRun {
    /// The first.
    pub address: usize,
    /// How many.
    pub size: usize,
    /// NULL for the default stream, and for memory that none of PyTorch's streams holds.
    pub stream: aclrtStream,
    /// PyTorch's name for the graph pool, or zeros.
    pub pool: [u64; 2],
    /// Whether it is for small blocks.
    pub isSmall: bool,
}

/// `aclallocTorchAlloc`, with an error number in place of an exception. Running out is not logged, since
/// PyTorch and its programs often expect that and go on.
///
/// # Safety
/// `ptr` must be NULL or valid for writing. The stream is trusted to be alive during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchMalloc(
    ptr: *mut *mut c_void,
    size: usize,
    device: c_int,
    stream: aclrtStream,
) -> aclError {
    let stream = stream as usize;
    if !ptr.is_null()
        && let Some(address) = attempt(|| torch::try_allocate(size, device, stream))
    {
        // SAFETY: not NULL, so the caller guarantees that it is writable.
        unsafe { ptr.write(address as *mut c_void) };
        return 0;
    }
    // SAFETY: the caller's promise.
    unsafe { allocate_slowly(ptr, size, device, stream) }
}

#[inline(never)]
unsafe fn allocate_slowly(ptr: *mut *mut c_void, size: usize, device: c_int, stream: usize) -> aclError {
    // SAFETY: as for `aclallocTorchMalloc`.
    guard("aclallocTorchMalloc", || unsafe {
        store_or_null(ptr, "ptr", || torch::allocate(size, device, stream).map_err(quiet_if_short))
    })
}

/// `aclallocTorchMalloc` in a capture into the graph pool with these numbers, however many are open.
///
/// # Safety
/// As for `aclallocTorchMalloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchMallocInGraph(
    ptr: *mut *mut c_void,
    size: usize,
    device: c_int,
    stream: aclrtStream,
    id0: u64,
    id1: u64,
) -> aclError {
    // SAFETY: the caller's promise.
    graphs::within_pool(GraphPoolId::of_torch(id0, id1), || unsafe {
        allocate_slowly(ptr, size, device, stream as usize)
    })
}

/// A segment for one of PyTorch's private pools, which `aclallocFreeAfterDevice` frees. It lies in the memory
/// of the graph pool with these numbers, if there is one, and never in another graph's.
///
/// # Safety
/// `ptr` must be NULL or valid for writing. The stream is trusted to be alive during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchMallocSegment(
    ptr: *mut *mut c_void,
    size: usize,
    device: c_int,
    stream: aclrtStream,
    id0: u64,
    id1: u64,
) -> aclError {
    let home = GraphPoolId::of_torch(id0, id1);
    let allocate =
        || torch::allocate_lasting_segment(size, device, stream as usize, home).map_err(quiet_if_short);
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchMallocSegment", || unsafe { store_or_null(ptr, "ptr", allocate) })
}

/// Stores a number for the scopes around a request on this stream, or 0 outside any. Blocks with different
/// numbers must not share a segment. It fails if the scopes' memory is asleep.
///
/// # Safety
/// `number` must be NULL or valid for writing. The stream is trusted to be alive during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchGetScope(
    number: *mut u32,
    device: c_int,
    stream: aclrtStream,
) -> aclError {
    let look = || {
        let tag =
            torch::in_own_scope(torch::on_gpu(device, stream as usize)?, || Ok(TagId::NONE.unless_scoped()))?;
        match tag != TagId::NONE && Pool::of(get_gpu(device)?).is_section_asleep(tag) {
            // The caller raises it as an exception.
            true => Err(Error::invalid(format!("{} is asleep; wake it first", tag.described())).quiet()),
            false => Ok(tag.0),
        }
    };
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchGetScope", || unsafe { store(number, "number", look) })
}

fn quiet_if_short(error: Error) -> Error {
    if error.is_out_of_memory() { error.quiet() } else { error }
}

/// `aclallocTorchReleaseGraphPool`, for graphs that are never launched afterwards. A trim or a shortage then
/// waits for the device, as `cudaFree` would, and needs no word from the driver.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchEndGraphPool(device: c_int, id0: u64, id1: u64) -> aclError {
    guard("aclallocTorchEndGraphPool", || {
        let (device, id) = (get_gpu(device)?, GraphPoolId::of_torch(id0, id1));
        graphs::announced(device, id).inspect(|pool| pool.end_with_release());
        graphs::release_graph_pool(device, id)
    })
}

/// `aclallocTrim`, which returns the bytes released and leaves alone what other runtimes keep for their graphs.
/// With `isShort`, it includes what PyTorch keeps for its own.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchTrim(device: c_int, keepBytes: usize, isShort: bool) -> usize {
    let kept_by: &[Runtime] = if isShort { &[Runtime::Torch] } else { &[] };
    guard_or("aclallocTorchTrim", 0, || router::trim_for(kept_by, get_gpu(device)?, keepBytes))
}

/// Says that PyTorch has a stream on which it may queue work without a word. Freed blocks wait for that work
/// too, at one query of the stream whenever they change streams.
///
/// # Safety
/// The stream must be the device's, and never be destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchAddSpareStream(device: c_int, stream: aclrtStream) -> aclError {
    guard("aclallocTorchAddSpareStream", || {
        // A forked child has no device, and still frees its parent's tensors.
        let (device, raw) = (get_gpu(device).map_err(Error::quiet)?, RawStream(stream as usize));
        if raw > RawStream::PER_THREAD {
            runtime_streams::add_spare(Runtime::Torch, Stream::new(device, raw));
        }
        Ok(())
    })
}

/// Says that a device will read its peers' memory, whether or not it allocates any.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchAddPeer(device: c_int) -> aclError {
    guard("aclallocTorchAddPeer", || router::note_use(get_gpu(device)?))
}

/// Reads the figures, with no driver call.
///
/// # Safety
/// `figures` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchGetFigures(
    device: c_int,
    figures: *mut aclallocTorchFigures,
) -> aclError {
    let read = || {
        let device = get_gpu(device)?;
        let ledger = &Books::of(device).ledger;
        let reserved = ledger.reserved();
        Ok(aclallocTorchFigures {
            reserved,
            idle: reserved.saturating_sub(ledger.usage().resident()),
            reservedForSmallBlocks: Pool::of(device).small_bytes(),
            peakReserved: ledger.peak_reserved.load(Relaxed),
            taken: ledger.charged_bytes.load(Relaxed),
            growthCount: ledger.charges.load(Relaxed),
            releaseCount: ledger.refunds.load(Relaxed),
        })
    };
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchGetFigures", || unsafe { store(figures, "figures", read) })
}

/// Lists the pool's memory in address order, without other runtimes' blocks and without what sleeps. Stores
/// at most `capacity` runs, and returns how many there are.
///
/// # Safety
/// `runs` must be valid for writing `capacity` runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchGetRuns(
    device: c_int,
    runs: *mut aclallocTorchRun,
    capacity: usize,
) -> usize {
    guard_or("aclallocTorchGetRuns", 0, || {
        let all = Pool::of(get_gpu(device)?).runs_of(Runtime::Torch);
        for (at, (range, purpose)) in all.iter().take(capacity).enumerate() {
            let stream = purpose.stream.filter(|&raw| raw != RawStream::LEGACY).map_or(0, |raw| raw.0);
            let run = aclallocTorchRun {
                address: range.start,
                size: range.len(),
                stream: stream as aclrtStream,
                pool: purpose.graph.and_then(|id| id.in_torch()).unwrap_or_default(),
                isSmall: purpose.is_for_small_blocks,
            };
            // SAFETY: the caller guarantees so many places.
            unsafe { runs.add(at).write(run) };
        }
        Ok(all.len())
    })
}

/// How many frees on the device have stopped waiting for other streams. With `asksDriver`, it first finishes
/// those that are due.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchCountFinishedFrees(device: c_int, asksDriver: bool) -> usize {
    guard_or("aclallocTorchCountFinishedFrees", 0, || {
        let device = get_gpu(device)?;
        if asksDriver {
            router::finish_frees(device);
        }
        Ok(Books::of(device).ledger.finished_frees.load(Relaxed))
    })
}

/// Replaces with NULL each of the freed blocks that no longer waits for another stream.
///
/// # Safety
/// `blocks` must be NULL, or valid for reading and writing `count` pointers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchKeepPending(
    device: c_int,
    blocks: *mut *mut c_void,
    count: usize,
) -> aclError {
    guard("aclallocTorchKeepPending", || {
        let mut pending = HashSet::new();
        Books::of(get_gpu(device)?).pending.visit(|deferred| {
            if let Deferred::Block { address, .. } = deferred {
                pending.insert(*address);
            }
        });
        // SAFETY: the caller guarantees the pointers.
        let given = unsafe { array(blocks.cast_const(), count, "blocks") }?.to_vec();
        for (at, _) in given.iter().enumerate().filter(|(_, block)| !pending.contains(&block.addr())) {
            // SAFETY: likewise.
            unsafe { blocks.add(at).write(std::ptr::null_mut()) };
        }
        Ok(())
    })
}

/// Stores a token by which other processes can map these bytes of a live block, until `aclallocTorchWithdraw`.
///
/// # Safety
/// `token` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchSend(
    token: *mut u64,
    ptr: *mut c_void,
    size: usize,
    device: c_int,
) -> aclError {
    let send = || sending::send(span(ptr as usize, size)?, device);
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchSend", || unsafe { store(token, "token", send) })
}

/// Ends the token, if any, of a block that is about to be freed.
#[unsafe(no_mangle)]
pub extern "C" fn aclallocTorchWithdraw(ptr: *mut c_void) {
    attempt(|| sending::withdraw(ptr as usize));
}

/// Maps the bytes that another process has sent, for `device` and its peers to read and write.
///
/// # Safety
/// `ptr` must be NULL or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchReceive(ptr: *mut *mut c_void, token: u64, device: c_int) -> aclError {
    // SAFETY: the caller guarantees NULL or a writable place.
    guard("aclallocTorchReceive", || unsafe { store_or_null(ptr, "ptr", || sending::receive(token, device)) })
}

/// Waits for the devices that may be using received bytes, and unmaps them. A failure is logged.
///
/// # Safety
/// The bytes must be the caller's to give up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aclallocTorchCloseReceived(ptr: *mut c_void) {
    guard("aclallocTorchCloseReceived", || sending::close_received(ptr as usize));
}
