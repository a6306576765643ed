//! Compares Kubernetes quantities by value, since the API server rewrites `2048Mi` as `2Gi`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub(super) fn equal(a: &Quantity, b: &Quantity) -> bool {
    a == b || thousandths(&a.0).is_some_and(|value| Some(value) == thousandths(&b.0))
}

/// Rounded up, as the API server rounds a Node's capacity.
fn thousandths(text: &str) -> Option<i128> {
    let in_number = |c: char| c.is_ascii_digit() || "+-.".contains(c);
    let (number, suffix) = text.split_at(text.find(|c| !in_number(c)).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;

    let position =
        |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, s)| **s == suffix).map(|(n, _)| n);
    let binary = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let decimal = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (factor, exponent): (i128, i32) = match (binary, decimal) {
        (Some(n), _) => (1024 << (10 * n), 0),
        (_, Some(n)) => (1, 3 * n - 9),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let exponent = exponent.checked_add(3)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let (value, scale) =
        (digits.checked_mul(factor)?, 10i128.checked_pow(exponent.unsigned_abs())?);
    if exponent >= 0 {
        value.checked_mul(scale)
    } else {
        Some(value.checked_add(scale - 1)?.div_euclid(scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_compare_by_value() {
        for (a, b, want) in [
            ("2048Mi", "2Gi", true),
            ("1.5Gi", "1536Mi", true),
            ("0.5", "500m", true),
            ("1000", "1k", true),
            ("1e3", "1k", true),
            ("1E", "1000P", true),
            ("100u", "1m", true),
            ("1G", "1Gi", false),
            ("2", "3", false),
            ("1e999", "1e998", false),
            ("lots", "many", false),
        ] {
            assert_eq!(equal(&Quantity(a.into()), &Quantity(b.into())), want, "{a} and {b}");
        }
    }
}

#[cfg(test)]
mod properties;
