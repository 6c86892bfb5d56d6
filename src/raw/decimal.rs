//! Exact decimal numbers: Decimal128, numeric text and the shortest form of a double.

use std::io::Write;

const EXPONENT_BIAS: i32 = 6176;

pub(crate) const POWERS_OF_TEN: [u128; 39] = {
    let mut powers = [1; 39];
    let mut n = 1;
    while n < powers.len() {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

/// `coefficient × 10^exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Decimal {
    pub negative: bool,
    pub coefficient: u128,
    pub exponent: i32,
}

impl Decimal {
    pub fn new(unscaled: i128, scale: i8) -> Self {
        Self {
            negative: unscaled < 0,
            coefficient: unscaled.unsigned_abs(),
            exponent: -i32::from(scale),
        }
    }

    /// Reads IEEE 754 decimal128. NaN and the infinities come back as the error.
    #[inline]
    pub fn from_bits(bits: u128) -> Result<Self, f64> {
        let negative = bits >> 127 == 1;
        let (exponent, coefficient) = match (bits >> 122) & 0b11111 {
            0b11111 => return Err(f64::NAN),
            0b11110 if negative => return Err(f64::NEG_INFINITY),
            0b11110 => return Err(f64::INFINITY),
            // The standard reads a coefficient of more than 34 digits as zero, and this form always has one.
            0b11000.. => (bits >> 111, 0),
            _ => (
                bits >> 113,
                Some(bits & ((1 << 113) - 1))
                    .filter(|c| *c < POWERS_OF_TEN[34])
                    .unwrap_or(0),
            ),
        };
        Ok(Self {
            negative,
            coefficient,
            exponent: (exponent & 0x3FFF) as i32 - EXPONENT_BIAS,
        })
    }

    /// `None` if decimal128 cannot hold it as it is.
    pub fn to_bits(self) -> Option<u128> {
        let exponent = u128::try_from(self.exponent + EXPONENT_BIAS)
            .ok()
            .filter(|biased| *biased <= 12287)?;
        (self.coefficient < POWERS_OF_TEN[34])
            .then_some(u128::from(self.negative) << 127 | exponent << 113 | self.coefficient)
    }

    /// Reads `-12.5e3` and the like, with at most 38 significant digits.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (negative, text) = match text {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] => (false, rest),
            _ => (false, text),
        };
        let (mut coefficient, mut exponent, mut digits, mut past_point) =
            (0_u128, 0_i32, false, false);
        for (at, byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    if coefficient < POWERS_OF_TEN[37] {
                        coefficient = coefficient * 10 + u128::from(byte - b'0');
                    } else if *byte == b'0' {
                        exponent += 1;
                    } else {
                        return None;
                    }
                    exponent -= i32::from(past_point);
                    digits = true;
                }
                b'.' if !past_point => past_point = true,
                b'e' | b'E' => {
                    exponent += i32::from(
                        std::str::from_utf8(&text[at + 1..])
                            .ok()?
                            .parse::<i16>()
                            .ok()?,
                    );
                    break;
                }
                _ => return None,
            }
        }
        digits.then_some(Self {
            negative,
            coefficient,
            exponent,
        })
    }

    /// The fewest digits that read back as `double`, which are the digits that its writer typed.
    pub fn from_f64(double: f64) -> Option<Self> {
        Self::parse(ryu::Buffer::new().format(double).as_bytes())
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact doubles here, so the one division rounds correctly.
        if self.coefficient < 1 << 53 && (-22..=0).contains(&self.exponent) {
            let size =
                self.coefficient as u64 as f64 / POWERS_OF_TEN[-self.exponent as usize] as f64;
            return if self.negative { -size } else { size };
        }
        self.parse_as().unwrap_or(f64::NAN)
    }

    /// Goes through the standard library's correctly rounded float parser.
    pub fn parse_as<F: std::str::FromStr>(self) -> Option<F> {
        let mut buffer = [0; 64];
        let mut free = &mut buffer[..];
        write!(
            free,
            "{}{}e{}",
            if self.negative { "-" } else { "" },
            self.coefficient,
            self.exponent
        )
        .ok()?;
        let used = 64 - free.len();
        std::str::from_utf8(&buffer[..used]).ok()?.parse().ok()
    }

    /// The number times `10^scale`, if that is whole.
    #[inline]
    pub fn exact(self, scale: i8) -> Option<i128> {
        self.rescale(scale)
            .filter(|(_, exact)| *exact)
            .map(|(unscaled, _)| unscaled)
    }

    /// The number times `10^scale`, with halves rounded away from zero, and whether nothing was lost.
    #[inline]
    pub fn rescale(self, scale: i8) -> Option<(i128, bool)> {
        let shift = self.exponent + i32::from(scale);
        let (size, exact) = match POWERS_OF_TEN.get(shift.unsigned_abs() as usize) {
            _ if shift == 0 || self.coefficient == 0 => (self.coefficient, true),
            Some(power) if shift > 0 => (self.coefficient.checked_mul(*power)?, true),
            Some(power) => {
                let remainder = self.coefficient % power;
                (
                    self.coefficient / power + u128::from(remainder >= power / 2),
                    remainder == 0,
                )
            }
            None if shift > 0 => return None,
            None => (0, false),
        };
        let size = i128::try_from(size).ok()?;
        Some((if self.negative { -size } else { size }, exact))
    }

    /// How many digits stand before the point.
    pub fn whole_digits(self) -> u32 {
        self.coefficient
            .checked_ilog10()
            .map_or(0, |log| (log as i32 + 1 + self.exponent).max(0) as u32)
    }

    /// How many digits stand after the point, trailing zeros included.
    pub fn scale(self) -> u32 {
        (-self.exponent).max(0) as u32
    }

    /// Writes the string form that the BSON specification defines.
    pub fn write(self, out: &mut Vec<u8>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.coefficient).as_bytes();
        let before_point = digits.len() as i32 + self.exponent;
        if self.negative {
            out.push(b'-');
        }
        let scientific = self.exponent > 0 || before_point < -5;
        let (whole, fraction) = digits.split_at(if scientific {
            1
        } else {
            before_point.max(0) as usize
        });
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if !fraction.is_empty() {
            out.push(b'.');
            if !scientific {
                out.resize(out.len() + (-before_point).max(0) as usize, b'0');
            }
            out.extend_from_slice(fraction);
        }
        if scientific {
            out.extend_from_slice(if before_point > 0 { b"E+" } else { b"E" });
            out.extend_from_slice(itoa::Buffer::new().format(before_point - 1).as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_bson_crate_on_random_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let exponent = if random.bool() {
                random.u128(6130..6190)
            } else {
                random.u128(..12288)
            };
            let coefficient = random.u128(..POWERS_OF_TEN[34]) / POWERS_OF_TEN[random.usize(..35)];
            let bits = u128::from(random.bool()) << 127 | exponent << 113 | coefficient;
            let (decimal, mut text) = (Decimal::from_bits(bits).unwrap(), Vec::new());
            decimal.write(&mut text);
            let expected = bson::Decimal128::from_bytes(bits.to_le_bytes()).to_string();
            assert_eq!(String::from_utf8_lossy(&text), expected);
            assert_eq!(Decimal::parse(&text).and_then(Decimal::to_bits), Some(bits));
            assert_eq!(decimal.to_f64(), expected.parse::<f64>().unwrap());
        }
    }

    #[test]
    fn rescales_exactly_or_says_not() {
        let rescale =
            |text: &str, scale| Decimal::parse(text.as_bytes()).and_then(|d| d.rescale(scale));
        assert_eq!(rescale("7.00", 0), Some((7, true)));
        assert_eq!(rescale("-2.345", 2), Some((-235, false)));
        assert_eq!(rescale("1e-300", 2), Some((0, false)));
        assert_eq!(rescale("0e300", 2), Some((0, true)));
        for bad in ["1e39", "", ".", "1e", "e5", " 1", "0x1", "1.2.3"] {
            assert_eq!(rescale(bad, 0), None, "{bad}");
        }
    }
}
