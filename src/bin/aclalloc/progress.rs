//! A progress bar on standard error, drawn only on a terminal and only once the work is long.

use std::io::{self, Read};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::common::text::escape_controls;

const QUIET_START: Duration = Duration::from_millis(400);
const WITH_TOTAL: &str = "{bar:24} {percent:>3}% {eta:>4} {wide_msg}";
const WITHOUT_TOTAL: &str = "{spinner} {bytes} {wide_msg}";

/// When the first step began. Child processes inherit it, so many short steps count as long work.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// It starts no thread, which would rule out a fork, and erases itself when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    shown_from: Option<Instant>,
}

impl Progress {
    /// Without a total, the steps are shown as bytes.
    pub fn new(label: &str, total: Option<u64>) -> Self {
        let template = if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL };
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_message(escape_controls(label))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, shown_from: Some(*START + QUIET_START) }
    }

    pub fn advance(&mut self, steps: usize) {
        if self.shown_from.take_if(|moment| Instant::now() >= *moment).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(steps as u64);
    }

    /// Advances by each byte that is read from `source`.
    pub fn following(self, source: impl Read) -> impl Read {
        struct Following<R>(R, Progress);
        impl<R: Read> Read for Following<R> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.read(buffer).inspect(|&bytes| self.1.advance(bytes))
            }
        }
        Following(source, self)
    }
}
