//! The runtime functions of `acl/acl_rt.h`.

#![allow(clippy::missing_safety_doc, reason = "one contract, stated on the `ffi` module, covers them all")]

mod arguments;
mod batch;
mod context;
mod copy;
mod enums;
mod event;
mod faults;
mod host_memory;
mod indirect_copy;
mod init;
mod memory;
mod pages;
mod queries;
mod sharing;
mod stream;
mod structs;
mod values;

pub use batch::*;
pub use context::*;
pub use copy::*;
pub use enums::*;
pub use event::*;
pub use faults::*;
pub use host_memory::*;
pub use indirect_copy::*;
pub use init::*;
pub use memory::*;
pub use pages::*;
pub use queries::*;
pub use sharing::*;
pub use stream::*;
pub use structs::*;
pub use values::*;
