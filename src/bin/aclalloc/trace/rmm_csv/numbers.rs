//! Pointers, streams and sizes, as programs and spreadsheets write them.

use anyhow::{Context, Result, anyhow};

use super::fields::quoted;

/// A pointer or a stream. C prints NULL as `(nil)`, and C++ as `0`.
pub(super) fn parse_handle(column: &str, text: &str) -> Result<u64> {
    if text.eq_ignore_ascii_case("(nil)") {
        return Ok(0);
    }
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16)
        .map_err(|_| anyhow!("{column} {} is not a hexadecimal number of up to 64 bits", quoted(text)))
}

/// A count of bytes, to which a spreadsheet may have added thousands separators or `.00`.
pub(super) fn parse_size(text: &str) -> Result<usize> {
    let ungrouped = || {
        let whole =
            [".0", ".00", ",0", ",00"].iter().find_map(|zero| text.strip_suffix(zero)).unwrap_or(text);
        let groups: Vec<&str> = whole.split(|c: char| ",.'’".contains(c) || c.is_whitespace()).collect();
        let grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        if grouped { groups.concat().parse().ok() } else { whole.parse().ok() }
    };
    text.parse().ok().or_else(ungrouped).with_context(|| {
        let problem = if text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok() {
            "has been rounded; save the column with all its digits"
        } else {
            "is not a whole number of bytes of up to 64 bits"
        };
        format!("Size {} {problem}", quoted(text))
    })
}
