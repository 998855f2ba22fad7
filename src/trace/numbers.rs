//! How numbers stand in JSON, which many tools hold as floats.

#![forbid(unsafe_code)]

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// Below this, a float holds every whole number.
const EXACT_FLOATS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// A whole number, which a tool that knows only floats may have written as `512.0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Whole<T>(pub T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(from)?;
        let whole = number.as_i128().or_else(|| exact(number.as_f64()?));
        let fitting = whole.and_then(|whole| whole.try_into().ok());
        fitting
            .map(Self)
            .ok_or_else(|| Error::custom(format!("{number} is rounded, out of range or not whole")))
    }
}

/// The whole number that a float stands for, if it cannot have been rounded.
pub fn exact(float: f64) -> Option<i128> {
    (float.fract() == 0.0 && float.abs() < EXACT_FLOATS).then_some(float as i128)
}

pub(super) fn whole<'de, D: Deserializer<'de>, T: TryFrom<i128>>(from: D) -> Result<T, D::Error> {
    Whole::deserialize(from).map(|Whole(number)| number)
}

pub(super) fn optional<'de, D: Deserializer<'de>, T: TryFrom<i128>>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(from)?.map(|Whole(number)| number))
}

/// Addresses and handles are text, since a float keeps only 53 bits.
pub(super) mod hexadecimal {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(in crate::trace) fn serialize<S: Serializer>(number: &u64, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{number:#x}"))
    }

    pub(in crate::trace) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        u64::from_str_radix(String::deserialize(from)?.trim_start_matches("0x"), 16).map_err(Error::custom)
    }
}
