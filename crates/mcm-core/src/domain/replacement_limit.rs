//! How many machines of a group may be in replacement at once.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A number, such as `2`, or a share of the group, such as `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplacementLimit {
    amount: u16,
    is_percentage: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither a number such as 2 nor a percentage from 0% to 100%")]
pub struct InvalidLimit(String);

impl ReplacementLimit {
    pub(crate) const ONE: Self = Self { amount: 1, is_percentage: false };

    /// A share is rounded down, but only `0%` stops replacements altogether.
    pub(crate) fn of_group(self, size: usize) -> usize {
        let amount = usize::from(self.amount);
        if self.is_percentage {
            (size.saturating_mul(amount) / 100).max(amount.min(1))
        } else {
            amount
        }
    }
}

impl FromStr for ReplacementLimit {
    type Err = InvalidLimit;

    fn from_str(text: &str) -> Result<Self, InvalidLimit> {
        let number = text.strip_suffix('%');
        match (number.unwrap_or(text).parse(), number.is_some()) {
            (Ok(amount @ ..=100), is_percentage) | (Ok(amount), is_percentage @ false) => {
                Ok(Self { amount, is_percentage })
            }
            _ => Err(InvalidLimit(text.to_owned())),
        }
    }
}

impl fmt::Display for ReplacementLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.amount, if self.is_percentage { "%" } else { "" })
    }
}

impl Serialize for ReplacementLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ReplacementLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_number_or_a_share_that_is_rounded_down() {
        for (text, size, want) in [
            ("3", 10, Some(3)),
            ("200", 10, Some(200)),
            ("0", 10, Some(0)),
            ("25%", 10, Some(2)),
            ("1%", 10, Some(1)),
            ("0%", 10, Some(0)),
            ("101%", 10, None),
            ("-1", 10, None),
            ("%", 10, None),
            ("two", 10, None),
        ] {
            let limit = text.parse::<ReplacementLimit>().ok();
            assert_eq!(limit.map(|limit| limit.of_group(size)), want, "{text}");
        }
    }
}

#[cfg(test)]
mod properties;
