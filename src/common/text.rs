//! Users' text and sizes, as messages show them.

/// Keeps a message on one line, and a user's text in it from steering a terminal.
pub(crate) fn escape_controls(message: &str) -> String {
    let mut escaped = String::with_capacity(message.len());
    for character in message.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prometheus's format has these three escapes, and takes any other character as it is.
pub(crate) fn prometheus_label(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// A longer text is cut, so that a file passed by mistake does not become the message.
pub(crate) fn quoted(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A size in the largest unit that leaves a whole part.
pub(crate) fn rounded_size(bytes: u64, decimals: usize) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let prefix = ['K', 'M', 'G', 'T', 'P', 'E'][power as usize - 1];
            format!("{:.decimals$} {prefix}iB", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

/// The exact count, for searching a log, and a rounded one, for reading.
pub(crate) struct Bytes(pub(crate) usize);

impl std::fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.0)?;
        if self.0 >= 1 << 20 {
            write!(formatter, " [{}]", rounded_size(self.0 as u64, 1))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(escape_controls("a\n\x1b[2J\0\u{9b} \"é\""), r#"a\n\u{1b}[2J\0\u{9b} "é""#);
    }

    #[test]
    fn only_a_longer_text_is_cut() {
        assert_eq!(["é\n", "é\né"].map(|text| quoted(text, 2)), [r#""é\n""#, r#""é\n"..."#]);
    }

    #[test]
    fn sizes_use_binary_units() {
        let expected = ["0 B", "1023 B", "1.00 KiB", "1.50 GiB", "16.00 EiB"];
        assert_eq!([0, 1023, 1024, 3 << 29, u64::MAX].map(|bytes| rounded_size(bytes, 2)), expected);
    }
}
