//! Where a log's header has the columns that are read.

use anyhow::{Result, ensure};

use super::fields::Fields;

/// The columns that a replay needs. Rows run in file order, whatever their thread and time.
pub(super) const NEEDED: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];
const OPTIONAL: [&str; 2] = ["Time", "Tag"];
/// Another log may mean something else by one of these names, so they count only together.
const OF_VERSION_2: [&str; 3] = ["Device", "Stack", "Detail"];

#[derive(Clone, Copy)]
pub(super) struct Columns {
    /// Those of `NEEDED`.
    pub(super) needed: [usize; 4],
    pub(super) thread: Option<usize>,
    pub(super) time: Option<usize>,
    pub(super) tag: Option<usize>,
    pub(super) device: Option<usize>,
    pub(super) stack: Option<usize>,
    pub(super) detail: Option<usize>,
    pub(super) width: usize,
}

impl Columns {
    /// `None` if the line does not look like a header at all.
    pub(super) fn of_header(fields: &Fields) -> Result<Option<Self>> {
        let places = |name| (0..fields.count).filter(move |&at| fields.get(at).eq_ignore_ascii_case(name));
        let find = |name| places(name).next();
        if NEEDED.into_iter().filter_map(find).count() < 2 {
            return Ok(None);
        }
        for name in NEEDED {
            ensure!(find(name).is_some(), "the header has no {name} column");
        }
        for name in NEEDED.into_iter().chain(OPTIONAL) {
            ensure!(places(name).count() <= 1, "the header has more than one {name} column");
        }
        let (needed, [time, tag]) = (NEEDED.map(|name| find(name).unwrap_or(0)), OPTIONAL.map(find));
        let is_version_2 = OF_VERSION_2.iter().all(|name| find(name).is_some());
        let [device, stack, detail] = OF_VERSION_2.map(|name| find(name).filter(|_| is_version_2));
        Ok(Some(Self {
            needed,
            thread: find("Thread"),
            time,
            tag,
            device,
            stack,
            detail,
            width: fields.count,
        }))
    }
}
