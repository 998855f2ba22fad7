//! Memory that one process offers, and that another fetches by a number. It needs no group: all of a user's
//! processes meet in one folder, which is made at the first offer.

mod desk;
pub(crate) mod lease;
mod offer;
mod parcel;

pub(crate) use self::offer::{Admission, Offer, admit, fetch, is_own};
#[cfg(test)]
pub(super) use self::parcel::Fetch;
pub(crate) use self::parcel::{Contents, MOST_PIECES, Parcel, Purpose};
