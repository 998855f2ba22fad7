//! The C interface. Every export checks its arguments, calls the safe core and maps the error.
//!
//! # Safety
//!
//! A pointer passed to an `unsafe` function is NULL or valid for what the function does with it, and
//! memory given to a queued call stays valid until that work has ended.

#![allow(non_camel_case_types, non_snake_case, reason = "the names are CANN's")]

mod aclalloc;
mod allocator;
mod base;
mod data_buffer;
mod data_types;
mod error_codes;
mod foreign_codes;
mod onnxruntime;
mod raw;
mod rt;
#[cfg(test)]
mod schedules;
mod soc_name;

pub use aclalloc::*;
pub use allocator::*;
pub use base::*;
pub use data_buffer::*;
pub use data_types::*;
pub use error_codes::*;
pub use foreign_codes::*;
pub use onnxruntime::*;
pub use rt::*;
pub use soc_name::*;
