//! Models, for Rust.

use std::time::Duration;

use super::settings::TagSettings;
use crate::books::scope::Scope;
use crate::device::callback::check_outside;
use crate::error::Result;
use crate::router::models::{self, Manner};

/// A tag that sleeps when memory is short and nobody is inside it, and wakes when somebody enters.
///
/// ```
/// use aclalloc::settings::TagSettings;
/// use aclalloc::{Device, Model, Stream};
///
/// let stream = Stream::new(Device::new(0)?)?;
/// let model = Model::new("decoder", &TagSettings::new().read_only(true))?;
/// // SAFETY: the weights are used only inside the model.
/// let weights = unsafe { model.loading(|| stream.allocate(1 << 20)) }??;
/// let result = model.active(|| stream.allocate(weights.size() / 4))??;
/// assert_eq!(stream.device().tag_stats("decoder")?.live_bytes, (weights.size() + result.size()) as u64);
/// # Ok::<(), aclalloc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    name: String,
    timeout: Option<Duration>,
}

impl Model {
    /// Two values with one name are the same model.
    pub fn new(name: &str, settings: &TagSettings) -> Result<Self> {
        settings.apply_to(name).map(|()| Self { name: name.to_owned(), timeout: None })
    }

    /// The same model, for callers who give up with [`WAIT_TIMEOUT`](crate::ErrorCode::WAIT_TIMEOUT) when their
    /// turn has not come in this time.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { name: self.name.clone(), timeout: Some(timeout) }
    }

    /// That of its tag.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `work` while the model is awake, and charges it for this thread's allocations. They do not sleep with
    /// it, except for those in a graph's pool.
    pub fn active<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        enter(&self.name, Manner::default(), self.timeout)?.around(work)
    }

    /// Like [`Model::active`], and the blocks that `work` allocates sleep with the model.
    ///
    /// # Safety
    /// Those blocks may be touched, or given to a stream, only while some thread is inside the model.
    pub unsafe fn loading<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        enter(&self.name, Manner { is_loading: true, ..Manner::default() }, self.timeout)?.around(work)
    }

    /// Wakes it in the background, as soon as there is room and nobody is waiting.
    pub fn prefetch(&self) -> Result<()> {
        models::prefetch(&self.name)
    }

    /// Whether some of its memory is asleep just now.
    pub fn is_asleep(&self) -> Result<bool> {
        models::is_asleep(&self.name)
    }
}

/// Runs `work` outside the models around it, for memory that several models share.
pub fn outside_models<T>(work: impl FnOnce() -> T) -> Result<T> {
    Scope::outside_models().around(work)
}

/// Waits for the caller's turn.
pub(crate) fn enter(name: &str, manner: Manner, timeout: Option<Duration>) -> Result<Scope> {
    check_outside()?;
    let scope = models::request(name, manner, timeout)?;
    scope.await_turn(Duration::MAX).map(|_| scope)
}
