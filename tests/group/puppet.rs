//! A process that does what it is told over its standard input, and answers there. The benchmark uses it too.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{CStr, CString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use aclalloc::ffi::*;
use aclalloc::settings::TagSettings;
use aclalloc::{Block, Contents, Device, GraphPool, Model, Shared, Stream};
use cudarc_of_program::driver::result::{memset_d8_async, stream};
use cudarc_of_program::driver::sys::CUstreamCaptureMode;

pub const MIB: usize = 1 << 20;
const MARK_BYTES: usize = 256;
const SHARED_MARK: u8 = 0xEE;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct Puppet {
    stream: Option<Stream>,
    /// The two ends of each have its number in every byte.
    blocks: Vec<Block>,
    replayed: BTreeMap<usize, Block>,
    models: Vec<Model>,
    gate: Option<Sender<()>>,
    shared: Vec<Shared>,
}

pub fn obey() {
    let orders = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut puppet = Puppet::default();
    for order in BufReader::new(&orders).lines().map_while(Result::ok) {
        let (verb, rest) = order.split_once(' ').unwrap_or((&order, ""));
        let answer = match puppet.follow(verb, rest) {
            Ok(number) => format!("ok {number}\n"),
            Err(error) => format!("error {error}\n"),
        };
        if (&orders).write_all(answer.as_bytes()).is_err() {
            break;
        }
    }
    std::process::exit(0);
}

fn check(code: aclError) -> Outcome<()> {
    if code == ACL_SUCCESS {
        return Ok(());
    }
    // SAFETY: a failed call has left its message.
    let message = unsafe { CStr::from_ptr(aclGetRecentErrMsg()) };
    Err(format!("error number {code}: {}", message.to_string_lossy()).into())
}

impl Puppet {
    fn stream(&mut self) -> Outcome<Stream> {
        if self.stream.is_none() {
            check(aclrtSetDevice(0))?;
            self.stream = Some(Stream::new(Device::new(0)?)?);
        }
        Ok(self.stream.clone().unwrap())
    }

    /// Sizes are in MiB.
    fn follow(&mut self, verb: &str, rest: &str) -> Outcome<usize> {
        let size = || rest.split(' ').next().unwrap().parse::<usize>().unwrap() * MIB;
        match verb {
            "configure" => aclalloc::configure(rest)?,
            "attach" => {
                let settings = CString::new(rest)?;
                // SAFETY: the stream lives as long as the process.
                check(unsafe { aclallocAttach(self.stream()?.native(), settings.as_ptr()) })?;
            }
            "take" => match rest.split_once(' ') {
                Some((_, tag)) => aclalloc::with_tag(tag, || self.take(size()))??,
                None => self.take(size())?,
            },
            "load" => {
                let model = Model::new(rest.split(' ').nth(1).unwrap(), &TagSettings::new())?;
                // SAFETY: its block is touched only while it is active.
                unsafe { model.loading(|| self.take(size())) }??;
                self.models.push(model);
            }
            // SAFETY: the name is a string.
            "enter" => check(unsafe { aclallocEnterModel(CString::new(rest)?.as_ptr(), 0, -1) })?,
            // SAFETY: likewise.
            "leave" => check(unsafe { aclallocLeaveModel(CString::new(rest)?.as_ptr()) })?,
            "cache" => drop(self.stream()?.allocate(size())?),
            "free" => drop(self.blocks.pop()),
            "share" => return self.share(size()),
            "unshare" => self.shared.clear(),
            "free-all" => self.blocks.clear(),
            "check" => self.check_marks()?,
            "stat" => return Ok(aclalloc::stat(0, rest)? as usize),
            "available" => return Ok(aclalloc::memory_info(0)?.free),
            "total" => return Ok(aclalloc::memory_info(0)?.total),
            // SAFETY: the blocks are not touched before they are woken.
            "sleep" => unsafe { aclalloc::sleep(0, Some(rest), Contents::Keep) }?,
            "wake" => aclalloc::wake(0, Some(rest))?,
            "outside" => {
                self.stream()?;
                // SAFETY: the output is writable.
                check(unsafe { aclrtMalloc(&mut std::ptr::null_mut(), size(), ACL_MEM_MALLOC_HUGE_FIRST) })?;
            }
            // SAFETY: nothing owns it. The runtime would have opened it again at the start.
            "close-errors" => _ = unsafe { libc::close(libc::STDERR_FILENO) },
            "hold-stream" => {
                let (gate, opened) = mpsc::channel();
                self.stream()?.launch_host_function(&[], move || _ = opened.recv())?;
                self.gate = Some(gate);
            }
            "release-stream" => self.gate = None,
            "capture" => self.capture(size())?,
            "churn" => return self.churn(size(), rest.split(' ').nth(1).unwrap().parse()?),
            "fork" => return self.fork(size()),
            "touch" => {
                let block = self.stream()?.allocate(size())?;
                // SAFETY: on the host back end a block is ordinary memory, and no work is queued.
                unsafe { block.address().cast::<u8>().write_bytes(1, block.size()) };
            }
            "time" => {
                let (start, (verb, rest)) = (Instant::now(), rest.split_once(' ').unwrap_or((rest, "")));
                return self.follow(verb, rest).map(|_| start.elapsed().as_nanos() as usize);
            }
            "trim" => return Ok(aclalloc::trim(0, 0)?),
            "replay" => self.replay(rest)?,
            _ => panic!("{verb} is no order"),
        }
        Ok(0)
    }

    fn ends(block: &Block) -> [*mut std::ffi::c_void; 2] {
        [0, block.size() - MARK_BYTES].map(|offset| block.address().wrapping_byte_add(offset))
    }

    fn take(&mut self, size: usize) -> Outcome<()> {
        let (block, mark) = (self.stream()?.allocate(size)?, self.blocks.len() as i32 % 255 + 1);
        for end in Self::ends(&block) {
            // SAFETY: the bytes lie in the block, which is freed in this stream's order.
            check(unsafe { aclrtMemsetAsync(end, MARK_BYTES, mark, MARK_BYTES, block.stream().native()) })?;
        }
        self.blocks.push(block);
        Ok(())
    }

    /// Returns 1 if this process is the first.
    fn share(&mut self, size: usize) -> Outcome<usize> {
        let mut shared = Shared::open("weights", size, self.stream()?.device())?;
        if shared.is_first() {
            match shared.bytes_mut() {
                Ok(bytes) => bytes[size - MARK_BYTES..].fill(SHARED_MARK),
                // SAFETY: the bytes are that many, and not yet published.
                Err(_) => check(unsafe { aclrtMemset(shared.address(), size, SHARED_MARK.into(), size) })?,
            }
            shared.publish()?;
        }
        assert!(shared.bytes_mut().is_err());
        let is_first = shared.is_first();
        self.shared.push(shared);
        self.check_marks().map(|()| is_first.into())
    }

    fn check_marks(&mut self) -> Outcome<()> {
        self.stream()?.synchronize()?;
        let blocks = self.blocks.iter().enumerate();
        let own = blocks.flat_map(|(at, block)| Self::ends(block).map(|end| ((at % 255 + 1) as u8, end)));
        let last_bytes = |shared: &Shared| shared.address().wrapping_byte_add(shared.size() - MARK_BYTES);
        for (mark, end) in own.chain(self.shared.iter().map(|shared| (SHARED_MARK, last_bytes(shared)))) {
            let mut found = [0u8; MARK_BYTES];
            // SAFETY: both ranges are that long.
            check(unsafe {
                aclrtMemcpy(found.as_mut_ptr().cast(), MARK_BYTES, end, MARK_BYTES, ACL_MEMCPY_DEVICE_TO_HOST)
            })?;
            if found != [mark; MARK_BYTES] {
                return Err(format!("what had the mark {mark} has lost its bytes").into());
            }
        }
        Ok(())
    }

    /// Leaves a graph alive that uses a freed block.
    fn capture(&mut self, size: usize) -> Outcome<()> {
        let on = self.stream()?;
        // SAFETY: the stream is alive, and the block is used only between its allocation and its drop.
        let capture = |native: *mut std::ffi::c_void| unsafe {
            stream::begin_capture(native.cast(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
            memset_d8_async(on.allocate(size).unwrap().address() as u64, 1, size, native.cast()).unwrap();
            stream::end_capture(native.cast()).unwrap();
        };
        Ok(GraphPool::new(on.device()).capture(|| on.submit(&[], capture))??)
    }

    /// Returns how many of the requests were served.
    fn churn(&mut self, size: usize, rounds: usize) -> Outcome<usize> {
        let mut served = 0;
        for _ in 0..rounds {
            if self.take(size).is_ok() {
                served += 1;
                self.check_marks()?;
                self.blocks.pop();
            }
        }
        Ok(served)
    }

    /// Returns the id of a child that has taken a block of its own, and lives until nobody gives orders any more.
    fn fork(&mut self, size: usize) -> Outcome<usize> {
        let (answers, mut child_answers) = io::pipe()?;
        // SAFETY: the library is made for it, and the child leaves through `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let mut own = Self::default();
            let outcome = if size == 0 { Ok(()) } else { own.take(size) };
            let _ = writeln!(
                child_answers,
                "{}",
                outcome.err().map(|error| error.to_string()).unwrap_or_default()
            );
            let mut orders = libc::pollfd { fd: 0, events: 0, revents: 0 };
            // SAFETY: one descriptor is watched.
            unsafe {
                libc::poll(&mut orders, 1, -1);
                libc::_exit(0);
            }
        }
        let complaint = BufReader::new(answers).lines().next().unwrap()?;
        if complaint.is_empty() { Ok(child as usize) } else { Err(complaint.into()) }
    }

    /// Each event is a block's number, and for an allocation a colon and its bytes.
    fn replay(&mut self, events: &str) -> Outcome<()> {
        let stream = self.stream()?;
        for event in events.split_whitespace() {
            match event.split_once(':') {
                Some((number, size)) => {
                    self.replayed.insert(number.parse()?, stream.allocate(size.parse()?)?)
                }
                None => self.replayed.remove(&event.parse()?),
            };
        }
        Ok(())
    }
}
