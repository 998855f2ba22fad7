//! Sends a request to its stream's allocator, and relieves a shortage.
//!
//! Locks are taken in this order: those of `insight`, the recorded uses, the attachments, a device's
//! pool or its peak, one heap or one other owner of blocks, and then the rest of `order`'s or `group`'s.
//! None is held while the host waits for a program's stream, a message is logged or a user's
//! callback runs.

#![forbid(unsafe_code)]

mod attach;
mod attachment;
mod caches;
mod callbacks;
mod control;
mod explanation;
mod frees;
mod idle;
mod memory;
pub(crate) mod models;
mod neighbours;
mod pinned;
mod pooled;
mod pressure;
mod relief;
mod request;
mod reset;
mod retire;
mod settings;
mod shared;
mod shortage;
mod startup;
mod user;
mod watchers;
pub(crate) mod windows;

pub(crate) use self::attach::{attach, detach, end_stream, register, unregister};
pub(crate) use self::attachment::attached_device;
pub use self::control::{MemoryInfo, memory_info, trim};
pub(crate) use self::control::{
    abandon_captures, begin_capture, end_capture, finish_frees, limit_to_share, release_now, release_soon,
    run_due_frees, surrender_kept_caches, synchronize, trim_for, trim_gpus_for,
};
pub(crate) use self::frees::{free, note_failed_free, record_stream, try_free};
pub use self::models::wake;
pub(crate) use self::models::{sleep, with_room_outside};
pub(crate) use self::pinned::lend_pinned;
pub use self::pressure::{PressureCallback, Shortage, add_pressure_callback, remove_pressure_callback};
pub(crate) use self::relief::wait_for_all_releases;
pub(crate) use self::request::{
    allocate_in_graph, allocate_or_fall_back, allocate_unattached, reuses_memory,
};
pub(crate) use self::reset::notice_reset;
pub use self::settings::{configure, configure_tag};
pub(crate) use self::shared::{join_group, with_room_for_shared};
pub(crate) use self::startup::note_use;
pub(crate) use self::user::{allocate_users, free_users};
