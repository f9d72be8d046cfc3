//! The floats of 8 and 4 bits, which quantized models store their levels in.

use crate::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Minifloat {
    /// The bit that holds the sign.
    sign: u8,
    fraction_bits: i32,
    bias: i32,
    /// The code of the largest finite number.
    largest: u8,
    /// A code for NaN, if there is one. Where that is `sign`, there is no negative zero.
    nan: u8,
}

impl Minifloat {
    pub fn of(dtype: DType) -> Option<Self> {
        let (sign, fraction_bits, bias, largest, nan) = match dtype {
            DType::F8E4M3FN => (0x80, 3, 7, 0x7e, 0x7f),
            DType::F8E4M3FNUZ => (0x80, 3, 8, 0x7f, 0x80),
            DType::F8E5M2 => (0x80, 2, 15, 0x7b, 0x7f),
            DType::F8E5M2FNUZ => (0x80, 2, 16, 0x7f, 0x80),
            DType::F4E2M1 => (0x8, 1, 1, 0x7, 0),
            _ => return None,
        };
        Some(Self {
            sign,
            fraction_bits,
            bias,
            largest,
            nan,
        })
    }

    pub fn decode(self, code: u8) -> f32 {
        let magnitude = code & !self.sign;
        let exponent = i32::from(magnitude >> self.fraction_bits).max(1);
        let number = match i32::from(magnitude) - ((exponent - 1) << self.fraction_bits) {
            _ if magnitude == self.nan && magnitude > self.largest || (code, code) == (self.nan, self.sign) => f32::NAN,
            _ if magnitude == self.largest + 1 => f32::INFINITY,
            _ if magnitude > self.largest => f32::NAN,
            units => units as f32 * 2_f32.powi(exponent - self.bias - self.fraction_bits),
        };
        if code & self.sign == 0 { number } else { -number }
    }

    /// The nearest number, or the largest for one that is out of range.
    pub fn encode(self, number: f32) -> u8 {
        if number.is_nan() {
            return self.nan;
        }
        let magnitude = number.abs().min(self.decode(self.largest));
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127 + self.bias).max(1);
        let units = (magnitude * 2_f32.powi(self.bias + self.fraction_bits - exponent)).round_ties_even() as i32;
        let code = (((exponent - 1) << self.fraction_bits) + units) as u8;
        if number.is_sign_negative() && (code != 0 || self.nan != self.sign) {
            code | self.sign
        } else {
            code
        }
    }
}
