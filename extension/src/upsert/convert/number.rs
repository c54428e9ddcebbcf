//! Numbers as people write them. No digit passes through a float.

use std::borrow::Cow;

use super::habits::Habit;

const CURRENCIES: [char; 10] = ['$', '€', '£', '¥', '₩', '₹', '₽', '₺', '￦', '￥'];

/// A number as PostgreSQL reads it, and the currency's sign that it had.
#[derive(Debug, PartialEq)]
pub struct Plain<'t> {
    pub text: Cow<'t, str>,
    pub currency: Option<char>,
}

/// `None` unless it is a number with that decimal mark, and its thousands are set apart in a regular way or not at all.
pub fn plain(text: &str, mark: Habit) -> Option<Plain<'_>> {
    let (mark, other) = if mark == Habit::Comma { (',', '.') } else { ('.', ',') };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if is_decimal(unsigned, '.') && (mark == '.' || is_digits(unsigned)) {
        return Some(Plain { text: text.into(), currency: None });
    }
    let (mut ascii, mut currency) = (String::new(), None);
    for c in text.chars() {
        match c {
            _ if CURRENCIES.contains(&c) && currency.is_none() => currency = Some(c),
            '−' | '–' => ascii.push('-'),
            '’' => ascii.push('\''),
            '！'..='～' => ascii.push(char::from_u32(c as u32 - 0xFEE0)?),
            _ => ascii.push(if c.is_whitespace() { ' ' } else { c }),
        }
    }
    let ascii = ascii.trim();
    let in_brackets = ascii.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let negative = in_brackets.or(ascii.strip_prefix('-')).or(ascii.strip_suffix('-'));
    let unsigned = negative.or(ascii.strip_prefix('+')).unwrap_or(ascii).trim();
    let (whole, fraction) = unsigned.split_at(unsigned.find(mark).unwrap_or(unsigned.len()));
    let whole = match whole.matches([other, ' ', '\'']).next() {
        Some(separator) => ungrouped(whole, separator)?,
        None => whole.into(),
    };
    let (sign, number) = (if negative.is_some() { "-" } else { "" }, whole + fraction);
    is_decimal(&number, mark).then(|| Plain { text: format!("{sign}{}", number.replace(',', ".")).into(), currency })
}

/// In groups of three or, as in India, of two before the last.
fn ungrouped(whole: &str, separator: &str) -> Option<String> {
    let groups = Vec::from_iter(whole.split(separator));
    let [first, between @ .., last] = &groups[..] else { return None };
    let is_regular = |width| (1..=width).contains(&first.len()) && between.iter().all(|group| group.len() == width);
    let is_sound = last.len() == 3 && !first.starts_with('0') && (is_regular(3) || separator == "," && is_regular(2));
    (is_sound && groups.iter().all(|group| is_digits(group))).then(|| groups.concat())
}

fn is_decimal(unsigned: &str, mark: char) -> bool {
    let (whole, rest) = split_digits(unsigned);
    let (fraction, rest) = rest.strip_prefix(mark).map_or(("", rest), split_digits);
    let is_exponent = || rest.strip_prefix(['e', 'E']).is_some_and(|exponent| exponent.parse::<i32>().is_ok());
    whole.len() + fraction.len() > 0 && (rest.is_empty() || is_exponent())
}

/// The digits at its start, and the rest.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Its digits from the first to the last that is not 0, and the power of ten before them. The sign is left out.
pub fn significant(text: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = format!("{whole}{fraction}");
    let digits = Some(all.trim_start_matches('0')).filter(|digits| is_digits(digits))?;
    let power = exponent.parse::<i64>().ok()? + digits.len() as i64 - fraction.len() as i64;
    Some((digits.trim_end_matches('0').into(), if digits.is_empty() { 0 } else { power }))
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
                let signed = format!("{sign}{spelling}");
                assert_eq!(whole(&plain(&signed, Habit::Point).unwrap().text), Some(number), "{spelling}");
                assert_eq!(significant(&spelling.replace(',', "")), significant(&digits), "{spelling}");
            }
            assert_eq!(whole(&format!("{sign}{digits}.5")), None);
        }
    }

    #[test]
    fn any_number_comes_back_from_each_way_of_writing_it_and_two_readings_differ_only_after_one_group() {
        let mut random = fastrand::Rng::with_seed(59);
        for _ in 0..5000 {
            let digits = (random.u64(..) >> random.u32(20..64)).to_string();
            let fraction: String = (0..random.usize(..5)).map(|_| random.digit(10)).collect();
            let (habit, mark, own) = [(Habit::Point, ".", ","), (Habit::Comma, ",", ".")][random.usize(..2)];
            let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            let whole = groups.join(["", own, " ", "\u{a0}", "\u{202f}", "'", "’"][random.usize(..7)]);
            let with = |mark: &str| if fraction.is_empty() { String::new() } else { format!("{mark}{fraction}") };
            let form = ["-N", "−N", "(N)", "N-", "-$N", "($N)", "-N €", "$-N"][random.usize(..8)];
            let text = form.replace('N', &(whole + &with(mark)));
            let read = plain(&text, habit).unwrap().text;
            assert_eq!(read, format!("-{digits}{}", with(".")), "{text}");
            let other = plain(&text, if habit == Habit::Point { Habit::Comma } else { Habit::Point });
            let has_one_group = text.matches(['.', ',']).count() == 1 && [0, 3].contains(&fraction.len());
            assert!(other.is_none_or(|other| other.text == read || has_one_group), "{text}");
        }
    }

    #[test]
    fn what_is_not_plainly_a_number_is_refused() {
        let refused = "1,5|0,123|1234,567|1.234,56|,123|1,|1,234.5,6|1 23|1,234 567|--1|(-1)|$1€|1-2|-|$|.|1e|12 kg";
        refused.split('|').for_each(|text| assert_eq!(plain(text, Habit::Point), None, "{text}"));
        assert_eq!(plain("12,34,567.５", Habit::Point).unwrap().text, "1234567.5");
    }
}
