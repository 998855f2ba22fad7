//! What `acl/acl_base_rt.h` declares.

mod codes;
mod data_buffer;
mod data_types;
mod soc_name;
mod types;
mod unused_codes;

pub use codes::*;
pub use data_buffer::*;
pub use data_types::*;
pub use soc_name::*;
pub use types::*;
pub use unused_codes::*;
