//! Amounts of memory that may be a share of the device, and lengths of time.

use std::time::Duration;

use super::size::parse_size;

const MILLION: u128 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Bytes(usize),
    /// In millionths of the device's memory.
    Share(u32),
}

impl Amount {
    /// On a device of `total` bytes.
    pub(crate) fn bytes(self, total: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(millionths) => (total as u128 * u128::from(millionths) / MILLION) as usize,
        }
    }

    /// The error is the reason alone.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let Some(percent) = text.strip_suffix('%') else { return parse_size(text).map(Self::Bytes) };
        match decimal(percent.trim()) {
            Some(percent) if percent <= 100.0 => Ok(Self::Share((percent * 1e4).round() as u32)),
            _ => Err("a share of the device lies between 0% and 100%".into()),
        }
    }
}

/// The error is the reason alone.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let seconds = match unit.to_ascii_lowercase().as_str() {
        "ms" => Some(1e-3),
        "" | "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = decimal(number.trim()).zip(seconds).map(|(number, unit)| number * unit);
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time such as 500ms, 30s or 5min, or off".into())
}

/// Digits with at most one point: no sign, exponent or `inf`.
fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_taken_of_the_device() {
        for (text, bytes) in [("80%", 800), ("12.5 %", 125), ("100%", 1000), ("0%", 0), ("2K", 2048)] {
            assert_eq!(Amount::parse(text).unwrap().bytes(1000), bytes, "{text}");
        }
        for text in ["%", "101%", "-5%", "1e1%", "nan%", "8G%"] {
            assert!(Amount::parse(text).unwrap_err().contains("between 0% and 100%"), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for text in ["90", "90s", "90 S", "1.5min", "1.5m", "90000ms", "0.025h"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["0", "s", "-1s", "1 day", "1e3s", &"9".repeat(400)] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
