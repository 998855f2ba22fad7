//! What the library and the command both need. Each compiles these files, so that they need not be public.

#![forbid(unsafe_code)]

pub(crate) mod draft;
pub(crate) mod text;
