//! Numbers as people write them. No digit passes through a float.

use std::borrow::Cow;

/// Drops well-formed thousands separators. `None` if a comma could be a decimal one.
pub fn without_separators(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains(',') {
        return Some(Cow::Borrowed(text));
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (first, rest) = whole.split_once(',')?;
    let well_formed = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && is_digits(first)
        && is_digits(fraction)
        && rest.split(',').all(|group| group.len() == 3 && is_digits(group));
    well_formed.then(|| Cow::Owned(text.replace(',', "")))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The value of `12`, `12.0` or `1.2e1`, if it is whole and fits.
pub fn whole(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| scaled(text, 0).and_then(|(value, is_exact)| is_exact.then_some(value)))
}

/// The whole part of the number times ten to the `power`, and whether that is all of it.
pub fn scaled(text: &str, power: i32) -> Option<(i64, bool)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = Some(fraction.trim_end_matches('0')).filter(|fraction| is_digits(fraction))?;
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_add(power)?.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    let (value, rest) = if shift >= 0 { (digits.checked_mul(scale)?, 0) } else { (digits / scale, digits % scale) };
    Some((value.try_into().ok()?, rest == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_whole_number_gives_it_back() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let number = random.i64(..) >> random.u32(..64);
            let digits = number.unsigned_abs().to_string();
            let sign = if number < 0 { "-" } else { ["", "+"][random.usize(..2)] };
            let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            let (head, tail) = digits.split_at(random.usize(1..=digits.len()));
            for spelling in [
                groups.join(","),
                format!("{digits}.00"),
                format!("{head}.{tail}e{}", tail.len()),
                format!("{digits}0E-1"),
            ] {
                assert_eq!(
                    whole(&without_separators(&format!("{sign}{spelling}")).unwrap()),
                    Some(number),
                    "{spelling}"
                );
            }
            assert_eq!(whole(&format!("{sign}{digits}.5")), None);
        }
    }

    #[test]
    fn a_comma_that_could_be_decimal_is_refused() {
        for text in ["1,5", "0,123", "1234,567", "1.234,56", "1,23,456", ",123", "1,", "1,234.5,6"] {
            assert_eq!(without_separators(text), None, "{text}");
        }
        assert_eq!(without_separators("-1,234.50").unwrap(), "-1234.50");
    }
}
