//! The sizes of elements, and half-precision numbers.

mod enums;

pub use enums::*;

/// The bits of a half-precision number. Ascend chips give it no infinity and no NaN.
pub type aclFloat16 = u16;

const SIGN: u16 = 0x8000;
const FRACTION_BITS: i32 = 10;
const LEAST_EXPONENT: i32 = -14;
const LARGEST: f32 = 65504.0;

/// Returns the bytes in one element, rounded up, or 0 for a type with no fixed size.
#[unsafe(no_mangle)]
pub extern "C" fn aclDataTypeSize(dataType: aclDataType) -> usize {
    match dataType {
        ACL_BOOL | ACL_INT8 | ACL_UINT8 | ACL_INT4 | ACL_UINT1 | ACL_HIFLOAT8..=ACL_FLOAT4_E1M2 => 1,
        ACL_FLOAT16 | ACL_BF16 | ACL_INT16 | ACL_UINT16 => 2,
        ACL_FLOAT | ACL_INT32 | ACL_UINT32 | ACL_COMPLEX32 => 4,
        ACL_DOUBLE | ACL_INT64 | ACL_UINT64 | ACL_COMPLEX64 => 8,
        ACL_COMPLEX128 => 16,
        _ => 0,
    }
}

/// Widens a number exactly. The highest exponent counts like any other, so the result is finite.
#[unsafe(no_mangle)]
pub extern "C" fn aclFloat16ToFloat(value: aclFloat16) -> f32 {
    let bits = i32::from(value & !SIGN);
    // Subnormal numbers share their scale with the least normal ones, whose leading 1 stays in.
    let scale = ((bits >> FRACTION_BITS) - 1).max(0);
    let significand = bits - (scale << FRACTION_BITS);
    let magnitude = significand as f32 * power_of_two(scale + LEAST_EXPONENT - FRACTION_BITS);
    if value & SIGN == 0 { magnitude } else { -magnitude }
}

/// Rounds to the nearest number, ties to even. Anything beyond 65504, NaN too, gives 65504 and its sign.
#[unsafe(no_mangle)]
pub extern "C" fn aclFloatToFloat16(value: f32) -> aclFloat16 {
    let magnitude = if value.abs() < LARGEST { value.abs() } else { LARGEST };
    let exponent = ((magnitude.to_bits() >> 23) as i32 - 127).max(LEAST_EXPONENT);
    let significand = (magnitude * power_of_two(FRACTION_BITS - exponent)).round_ties_even() as i32;
    // The leading 1, and any carry from rounding, add to the exponent's field.
    let bits = (((exponent - LEAST_EXPONENT) << FRACTION_BITS) + significand) as u16;
    if value.is_sign_negative() { bits | SIGN } else { bits }
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
