//! What `aclalloc.h` adds to CANN's interface.

mod control;
mod graphs;
mod insight;
mod logging;
mod memory;
mod models;
mod objects;
mod on_device;
mod pressure;
mod runtimes;
mod scope_handles;
mod scopes;
mod shared;
mod stacks;
mod tags;
mod torch;

pub use control::*;
pub use graphs::*;
pub use insight::*;
pub use logging::*;
pub use memory::*;
pub use models::*;
pub use objects::*;
pub use on_device::*;
pub use pressure::*;
pub use runtimes::*;
pub use scopes::*;
pub use shared::*;
pub use stacks::*;
pub use tags::*;
pub use torch::*;
