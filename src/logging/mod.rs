//! The library's own `log` logger: standard error, standard output or a C callback.
//!
//! A Rust program that has installed a logger keeps it, and its level.

mod environment;
mod write;

use std::cell::Cell;
use std::ffi::{CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, ptr};

use environment::Preferences;
use log::{Level, LevelFilter, Log, Metadata, Record};
pub(crate) use write::write_all;

use crate::common::text::escape_controls;
use crate::error::{Error, Result};
use crate::foreign::call_catching;
use crate::process::Inherited;

/// A host program's function for log messages.
#[derive(Clone, Copy)]
pub(crate) struct Sink {
    callback: SinkFunction,
    user_data: usize,
}

type SinkFunction = unsafe extern "C-unwind" fn(i32, *const c_char, *mut c_void);

impl Sink {
    /// # Safety
    /// `callback` must accept `user_data` on any thread for as long as the sink is in use.
    pub(crate) unsafe fn new(callback: SinkFunction, user_data: *mut c_void) -> Self {
        Self { callback, user_data: user_data.expose_provenance() }
    }

    /// The error is the text of the exception that the callback threw.
    fn send(self, level: Level, message: &str) -> Result<(), String> {
        let message = CString::new(message).unwrap_or_default();
        let user_data = ptr::with_exposed_provenance_mut(self.user_data);
        IN_SINK.set(true);
        // SAFETY: `Sink::new` was promised that the callback can be called like this.
        let result = call_catching(|| unsafe { (self.callback)(level as i32, message.as_ptr(), user_data) });
        IN_SINK.set(false);
        result
    }
}

#[derive(Clone, Copy)]
struct Output {
    descriptor: i32,
    sink: Option<Sink>,
}

static STARTED: AtomicBool = AtomicBool::new(false);
/// `None` unless our logger is the installed one.
static OUTPUT: Inherited<Option<Output>> = Inherited::new(None);

thread_local! {
    static IN_SINK: Cell<bool> = const { Cell::new(false) };
}

/// Installs the logger, unless the program has its own.
#[inline]
pub fn init() {
    if !STARTED.load(Ordering::Acquire) {
        install();
    }
}

#[cold]
fn install() {
    let preferences = Preferences::read(|name| env::var_os(name).map(|text| text.to_string_lossy().into()));
    // `set_logger` waits for a rival call, which a fork could cut in half. This lock holds forks off.
    let installed = OUTPUT.with(|output| {
        let installed = log::set_logger(&Logger).is_ok();
        if installed {
            *output = Some(Output { descriptor: preferences.descriptor, sink: None });
            log::set_max_level(preferences.level);
        }
        STARTED.store(true, Ordering::Release);
        installed
    });
    if installed && let Some(complaint) = preferences.complaint {
        emit(Level::Error, &complaint);
    }
}

/// Sends messages to `sink`, or with `None` to the standard stream again.
pub(crate) fn set_sink(sink: Option<Sink>) -> Result<()> {
    change_output(|output| output.sink = sink)
}

pub(crate) fn set_level(level: LevelFilter) -> Result<()> {
    change_output(|_| log::set_max_level(level))
}

fn change_output(change: impl FnOnce(&mut Output)) -> Result<()> {
    init();
    OUTPUT.with(|output| output.as_mut().map(change)).ok_or_else(|| {
        Error::not_supported("messages go to this Rust program's own logger; configure that instead")
    })
}

struct Logger;

impl Log for Logger {
    /// Other crates of a Rust program did not ask for a logger.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level() && metadata.target().split("::").next() == Some("aclalloc")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            emit(record.level(), &record.args().to_string());
        }
    }

    fn flush(&self) {}
}

fn emit(level: Level, message: &str) {
    let Some(output) = OUTPUT.with(|output| *output) else { return };
    let print = |level: Level, message: &str| {
        // There is nowhere to report a failure to.
        let _ = write_all(output.descriptor, format!("[aclalloc {level}] {message}\n").as_bytes());
    };
    let message = escape_controls(message);
    // What the sink's own calls log must not come back to it.
    match output.sink.filter(|_| !IN_SINK.get()).map(|sink| sink.send(level, &message)) {
        Some(Ok(())) => {}
        Some(Err(thrown)) => {
            print(level, &message);
            print(Level::Error, &format!("the log callback threw: {}", escape_controls(&thrown)));
        }
        None => print(level, &message),
    }
}
