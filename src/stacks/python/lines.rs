//! Finds an instruction's line in a code object's `co_linetable`.
//!
//! Both functions give how many lines after the code's first it is, if it has a line, and how much of the
//! table they have read. `instruction` counts units of two bytes.

#![forbid(unsafe_code)]

/// Python 3.10 has pairs: so many bytes of code, and the step to their line.
pub(super) fn in_pairs(table: &[u8], instruction: usize) -> (Option<i64>, usize) {
    let (mut end, mut line) = (0, 0);
    for (at, &[bytes, step]) in table.as_chunks().0.iter().enumerate() {
        let step = Some(step as i8).filter(|&step| step != i8::MIN);
        (end, line) = (end + usize::from(bytes), line + i64::from(step.unwrap_or(0)));
        if instruction < end / 2 {
            return (step.map(|_| line), 2 * (at + 1));
        }
    }
    (None, table.len())
}

/// Later versions have entries that start with a byte whose top bit is set. Its other bits are the
/// entry's form, and one less than the number of its instructions.
pub(super) fn in_locations(table: &[u8], instruction: usize) -> (Option<i64>, usize) {
    let (mut end, mut line, mut read) = (0, 0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let step = match entry[0] >> 3 & 0xf {
            ..10 => Some(0),
            form @ 10..13 => Some(i64::from(form) - 10),
            13 | 14 => Some(signed_number(&entry[1..])),
            _ => None,
        };
        (end, line, read) =
            (end + usize::from(entry[0] & 7) + 1, line + step.unwrap_or(0), read + entry.len());
        if instruction < end {
            return (step.map(|_| line), read);
        }
    }
    (None, read)
}

/// Six bits to a byte from the lowest, which is the sign. The seventh says that more follow.
fn signed_number(bytes: &[u8]) -> i64 {
    let count = bytes.iter().take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let bits = bytes.iter().take(count.min(6)).rev().fold(0, |bits, byte| bits << 6 | i64::from(byte & 0x3f));
    if bits & 1 == 0 { bits >> 1 } else { -(bits >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_go_both_ways_and_some_instructions_have_no_line() {
        let pairs = [4, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe];
        let lines = [0, 1, 2, 3, 4, 5].map(|at| in_pairs(&pairs, at));
        assert_eq!(
            lines,
            [(Some(1), 2), (Some(1), 2), (Some(131), 6), (None, 8), (Some(129), 10), (None, 10)]
        );

        let locations = [0xd9, 4, 9, 0xe8, 0x44, 0x04, 0xf8, 0xf0, 0x05, 0, 1, 1, 0x80, 0];
        let lines = [0, 1, 2, 3, 4, 5, 6].map(|at| in_locations(&locations, at).0);
        assert_eq!(lines, [Some(1), Some(1), Some(131), None, Some(129), Some(129), None]);
    }
}
