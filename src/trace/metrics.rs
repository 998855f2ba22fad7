//! Statistics as Prometheus text.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use crate::common::text::prometheus_label;

/// Statistics that only ever rise, although their names end like a gauge's.
const OTHER_COUNTERS: [&str; 4] =
    ["direct_alloc_bytes", "direct_free_bytes", "saved_bytes", "restored_bytes"];

/// The lines of each metric, which have to stand together.
#[derive(Default)]
pub(crate) struct Metrics(BTreeMap<String, String>);

impl Metrics {
    /// Adds a statistic of a device, or of a tag on it. The largest value stands for no bound.
    pub(crate) fn add(&mut self, statistic: &str, device: i32, tag: Option<&str>, value: u64) {
        let mut value = if value == u64::MAX { "+Inf".to_owned() } else { value.to_string() };
        let (stem, kind) = if let Some(stem) = statistic.strip_suffix("_ns") {
            value += "e-9";
            (format!("{stem}_seconds_total"), "counter")
        } else if statistic.ends_with("_bytes") && !OTHER_COUNTERS.contains(&statistic) {
            (statistic.to_owned(), "gauge")
        } else {
            (format!("{}_total", statistic.trim_end_matches("_count")), "counter")
        };
        let (name, whose, label) = match tag {
            Some(tag) => {
                (format!("aclalloc_tag_{stem}"), "a tag", format!(",tag=\"{}\"", prometheus_label(tag)))
            }
            None => (format!("aclalloc_{stem}"), "a device", String::new()),
        };
        let heading =
            |name: &String| format!("# HELP {name} {statistic} of {whose}.\n# TYPE {name} {kind}\n");
        let line = format!("{name}{{device=\"{device}\"{label}}} {value}\n");
        self.0.entry(name).or_insert_with_key(heading).push_str(&line);
    }

    pub(crate) fn into_text(self) -> String {
        self.0.into_values().collect()
    }
}
