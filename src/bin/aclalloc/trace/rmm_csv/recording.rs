//! What a log's rows have said so far: each device's events, and the stacks that they share.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::trace::builder::Builder;
use crate::trace::catalog::Catalog;
use crate::trace::devices::{choose, number_of};
use crate::trace::{Format, Limits, Note, Options, Trace};

pub(super) struct Recording {
    pub(super) catalog: Catalog,
    /// If the first row names no device, all rows are under `None`.
    builders: BTreeMap<Option<i32>, Builder>,
    options: Options,
    limits: Limits,
    has_times: bool,
}

impl Recording {
    pub(super) fn new(options: Options, limits: Limits, has_times: bool) -> Self {
        Self { catalog: Catalog::default(), builders: BTreeMap::new(), options, limits, has_times }
    }

    pub(super) fn of_device(&mut self, device: Option<i32>) -> Result<&mut Builder> {
        let first = self.builders.first_key_value().map_or(device, |(first, _)| *first);
        let device = first.and(device).or(first);
        self.limits.check_devices(self.builders.len())?;
        let new = || Builder::new(Format::RmmLog, self.options, self.limits).timed_if(self.has_times);
        Ok(self.builders.entry(device).or_insert_with(new))
    }

    pub(super) fn finish(mut self) -> Result<Trace> {
        // Without any allocation there is nothing to choose, and the builder says so.
        let highest = self.builders.keys().flatten().copied().max();
        let Some(highest) = highest.filter(|_| self.builders.values().any(|each| each.bytes_allocated() > 0))
        else {
            let only = self.builders.pop_first().map(|(_, builder)| builder);
            let empty = || Builder::new(Format::RmmLog, self.options, self.limits);
            return only.unwrap_or_else(empty).finish(self.catalog.stacks);
        };
        let busy = |(device, builder): (Option<i32>, Builder)| {
            (number_of(device.unwrap_or(0), highest), builder.bytes_allocated(), builder)
        };
        let chosen = choose(self.builders.into_iter().map(busy).collect(), self.options.snapshot_device);
        let (mut builder, leaves_out) = chosen.expect("a device has allocated")?;
        if leaves_out {
            builder.note(Note::OtherDevices, 0);
        }
        builder.finish(self.catalog.stacks)
    }
}
