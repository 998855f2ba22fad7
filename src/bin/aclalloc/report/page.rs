//! Puts the data into the page.

use anyhow::Result;
use serde::Serialize;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/address_map.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
);

/// Names reach the page only as JSON, and its script sets them only as text.
pub(super) fn render(report: &impl Serialize) -> Result<String> {
    // With no `<`, nothing can end the element that holds the data.
    let data = serde_json::to_string(report)?.replace('<', "\\u003c");
    Ok(format!(include_str!("page/index.html"), style = STYLE, script = SCRIPT, data = data))
}
