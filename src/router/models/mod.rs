//! Models: tags that sleep and wake by themselves, so that they can take turns on a device.
//!
//! A caller who enters one gets a *stay*. If the model is asleep, or others were first, the caller waits in the
//! roster's queue. One thread, the *usher*, makes room for the queue and wakes its models, and lives only while
//! that is needed.
//!
//! The roster's lock is never held during a driver call, or together with a pool's.

mod by_hand;
mod outlook;
mod room;
mod roster;
mod stay;
mod swap;
mod usher;
mod waking;

pub use self::by_hand::wake;
pub(crate) use self::by_hand::{is_asleep, sleep};
pub(super) use self::outlook::{put_one_to_sleep, resting_bytes};
pub(super) use self::room::relieve;
pub(crate) use self::room::with_room_outside;
pub(crate) use self::roster::Manner;
pub(super) use self::stay::tidy;
pub(crate) use self::stay::{prefetch, request, try_enter};
