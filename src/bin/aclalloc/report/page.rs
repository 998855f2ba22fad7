//! Puts the data into the page.

use serde::Serialize;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/address_map.js"),
    include_str!("page/tables.js"),
    include_str!("page/sites.js"),
    include_str!("page/flame_graph.js"),
    include_str!("page/main.js"),
);

/// Names reach the page only as JSON, and its script sets them only as text.
pub(super) fn render(report: &impl Serialize) -> String {
    format!(include_str!("page/index.html"), style = STYLE, script = SCRIPT, data = encode(report))
}

/// The bytes that it takes in the page.
pub(super) fn encoded_length(data: &impl Serialize) -> usize {
    encode(data).len()
}

fn encode(data: &impl Serialize) -> String {
    // With no `<`, nothing can end the element that holds the data.
    serde_json::to_string(data).expect("the data has no maps").replace('<', "\\u003c")
}

/// Keeps both ends, since long names tend to differ at the last.
pub(super) fn shorten(name: &str, most_chars: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= most_chars {
        return name.to_owned();
    }
    let half = most_chars / 2;
    characters[..half].iter().chain(&['…']).chain(&characters[characters.len() - half..]).collect()
}
