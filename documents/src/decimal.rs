//! Compares decimal numbers of any length exactly.

use std::cmp::Ordering;

const DECIMAL_SUFFIXES: [(&str, i64); 9] =
    [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// The number `0.<digits>` times ten to the power of an exponent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    /// It has no zero at either end, and is empty for the number 0.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// Reads a number such as `-1.5e3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (is_negative, mantissa) = split_sign(mantissa);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}");
        let (is_exponent_negative, exponent) = split_sign(exponent);
        if !is_digits(&digits) || !is_digits(exponent) {
            return None;
        }

        let magnitude = exponent.parse().unwrap_or(i64::MAX);
        let exponent = if is_exponent_negative { -magnitude } else { magnitude };
        Some(Self::new(is_negative, &digits, exponent.saturating_sub(fraction.len() as i64)))
    }

    /// Reads a Kubernetes quantity, such as `5`, `0.5`, `500m` or `2Ki`.
    pub fn parse_quantity(text: &str) -> Option<Self> {
        for (suffix, bits) in BINARY_SUFFIXES {
            if let Some(number) = text.strip_suffix(suffix) {
                let number = Self::parse(number)?;
                let product = format!("0{}", number.digits).parse::<u128>().ok()?.checked_mul(1 << bits)?;
                return Some(Self::new(
                    number.is_negative,
                    &product.to_string(),
                    number.last_digit_exponent(),
                ));
            }
        }
        for (suffix, exponent) in DECIMAL_SUFFIXES {
            if let Some(number) = text.strip_suffix(suffix) {
                let number = Self::parse(number)?;
                let exponent = number.last_digit_exponent().saturating_add(exponent);
                return Some(Self::new(number.is_negative, &number.digits, exponent));
            }
        }
        Self::parse(text)
    }

    /// The integer `digits` times ten to the power of `exponent`.
    fn new(is_negative: bool, digits: &str, exponent: i64) -> Self {
        let digits = digits.trim_start_matches('0');
        if digits.is_empty() {
            return Self::default();
        }
        let exponent = exponent.saturating_add(digits.len() as i64);
        Self { is_negative, digits: digits.trim_end_matches('0').to_owned(), exponent }
    }

    fn last_digit_exponent(&self) -> i64 {
        self.exponent.saturating_sub(self.digits.len() as i64)
    }

    fn magnitude(&self) -> (bool, i64, &str) {
        (!self.digits.is_empty(), self.exponent, &self.digits)
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.is_negative, other.is_negative) {
            (false, false) => self.magnitude().cmp(&other.magnitude()),
            (true, true) => other.magnitude().cmp(&self.magnitude()),
            (true, false) => Ordering::Less,
            (false, true) => Ordering::Greater,
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_ordered_by_their_exact_values() {
        let rising: &[&[&str]] = &[
            &["-1e99999999999999999999"],
            &["-10", "-1e1"],
            &["-9.5"],
            &["0", "-0", "0.000", "0Ki", "0m"],
            &["1n", "1e-9"],
            &["500m", "0.5", ".5", "+5E-1"],
            &["1k", "1000", "1000.0"],
            &["1.5Ki", "1536"],
            &["9007199254740992"],
            &["9007199254740993"],
            &["1E", "1e18"],
        ];
        let ranked =
            rising.iter().enumerate().flat_map(|(rank, texts)| texts.iter().map(move |text| (rank, text)));
        for (rank, text) in ranked.clone() {
            for (other_rank, other) in ranked.clone() {
                let order =
                    Decimal::parse_quantity(text).unwrap().cmp(&Decimal::parse_quantity(other).unwrap());
                assert_eq!(order, rank.cmp(&other_rank), "{text} and {other}");
            }
        }
        for text in ["", ".", "1,5", "five", "1.2.3", "1e", "Ki", "--1", "1 "] {
            assert_eq!(Decimal::parse_quantity(text), None, "{text}");
        }
    }
}
