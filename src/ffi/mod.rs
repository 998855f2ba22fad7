//! The C interface. Every export checks its arguments, calls the safe core and maps the error.
//!
//! Each module that is re-exported here becomes one header: see `build_support/headers.rs`.
//!
//! # Safety
//!
//! A pointer passed to an `unsafe` function is NULL or valid for what the function does with it, and
//! memory given to a queued call stays valid until that work has ended.

#![allow(non_camel_case_types, non_snake_case, reason = "the names are CANN's")]

mod aclalloc;
mod allocator;
mod base;
mod onnxruntime;
mod raw;
mod rt;
mod rt_error_codes;
#[cfg(test)]
mod schedules;
mod torch_allocator;
mod torch_pinned;

pub use aclalloc::*;
pub use allocator::*;
pub use base::*;
pub use onnxruntime::*;
pub use rt::*;
pub use rt_error_codes::*;
pub use torch_allocator::*;
pub use torch_pinned::*;
