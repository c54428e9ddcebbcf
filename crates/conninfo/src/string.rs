//! A connection string, as a URL or as `key=value` pairs. No error quotes a value, which may be a password.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

pub type Pairs = Vec<(String, String)>;

fn after_scheme(string: &str) -> Option<&str> {
    string.strip_prefix("postgresql://").or_else(|| string.strip_prefix("postgres://"))
}

/// Of two with the same keyword, the later counts.
pub fn parse(string: &str) -> Result<Pairs> {
    after_scheme(string).map_or_else(|| parse_pairs(string), parse_url)
}

/// What is taken for a URL's host and all after it. An @ there suggests that it begins inside the password.
pub fn past_the_password(string: &str) -> &str {
    after_scheme(string).and_then(|rest| rest.split_once(['@', '/'])).map_or("", |(_, rest)| rest)
}

fn parse_pairs(string: &str) -> Result<Pairs> {
    let (mut pairs, mut rest) = (Pairs::new(), string.trim_ascii_start());
    while !rest.is_empty() {
        let pair = rest.split_once('=').map(|(keyword, after)| (keyword.trim_ascii_end(), after.trim_ascii_start()));
        let (keyword, after) = pair.context("it is neither a postgresql:// URL nor key=value pairs")?;
        let is_quoted = after.starts_with('\'');
        let (mut value, mut characters) = (String::new(), after[usize::from(is_quoted)..].chars());
        loop {
            match characters.next() {
                None if is_quoted => bail!("a quoted value has no end"),
                None => break,
                Some('\'') if is_quoted => break,
                Some(space) if space.is_ascii_whitespace() && !is_quoted => break,
                Some('\\') => value.extend(characters.next()),
                Some(other) => value.push(other),
            }
        }
        pairs.push((keyword.into(), value));
        rest = characters.as_str().trim_ascii_start();
    }
    Ok(pairs)
}

fn decode(text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
    ensure!(text.split('%').skip(1).all(is_escape), "a % has no two hexadecimal digits after it; write it as %25");
    Ok(percent_decode_str(text).decode_utf8().ok().context("a part of it is not UTF-8")?.into())
}

fn host_and_port(place: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = place.strip_prefix('[') else { return Ok(place.split_once(':').unwrap_or((place, ""))) };
    match bracketed.split_once(']') {
        Some((host, rest)) if !host.is_empty() && (rest.is_empty() || rest.starts_with(':')) => {
            Ok((host, rest.trim_start_matches(':')))
        }
        _ => bail!("an IPv6 address is not enclosed in [ and ]"),
    }
}

fn parse_url(url: &str) -> Result<Pairs> {
    let (login, rest) = url.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", url));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (places, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).collect::<Result<_>>()?;
    let (host, port, mut pairs) = (&*hosts.join(","), &*ports.join(","), Pairs::new());
    for (keyword, value) in [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", dbname)]
    {
        if !value.is_empty() {
            pairs.push((keyword.into(), decode(value)?));
        }
    }
    for parameter in query.split_terminator('&') {
        let pair = parameter.split_once('=').filter(|(_, value)| !value.contains('='));
        let (keyword, value) = pair.context("a parameter of the URL needs one =; write any other as %3D")?;
        pairs.push(match (keyword, value) {
            // As JDBC spells it.
            ("ssl", "true") => ("sslmode".into(), "require".into()),
            _ => (decode(keyword)?, decode(value)?),
        });
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;

    fn text(random: &mut fastrand::Rng) -> String {
        let alphabet = Vec::from_iter("a5 \t'\\=@:/?&%,[]#가".chars());
        (0..random.usize(1..12)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn any_value_comes_through_each_spelling() {
        let mut random = fastrand::Rng::with_seed(71);
        for _ in 0..3000 {
            let pairs =
                ["user", "password", "dbname", "options"].map(|keyword| (keyword.to_owned(), text(&mut random)));
            let [user, password, dbname, options] =
                pairs.each_ref().map(|(_, value)| utf8_percent_encode(value, NON_ALPHANUMERIC));
            let quoted = pairs
                .each_ref()
                .map(|(keyword, value)| format!("{keyword} = '{}'", value.replace('\\', r"\\").replace('\'', r"\'")));
            let escaped = pairs.each_ref().map(|(keyword, value)| {
                format!("{keyword}={}", String::from_iter(value.chars().flat_map(|character| ['\\', character])))
            });
            let url = format!("postgres://{user}:{password}@/{dbname}?options={options}");
            for string in [url, quoted.join(" "), escaped.join("\n")] {
                assert_eq!(parse(&string).unwrap(), pairs, "{string}");
            }
        }
    }

    #[test]
    fn a_damaged_string_is_read_or_refused_and_never_quoted() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(72), 0);
        for _ in 0..5000 {
            let [before, after] = [(); 2].map(|()| text(&mut random));
            let start = ["postgresql://", "password=", ""][random.usize(..3)];
            if let Err(error) = parse(&format!("{start}{before}hidden{after}")) {
                assert!(!format!("{error:#}").contains("hidden"));
                refused += 1;
            }
        }
        assert!((1000..4500).contains(&refused), "{refused}");
    }

    #[test]
    fn a_url_has_a_port_for_each_host() {
        let pairs = parse("postgresql://[::1]:5433,db,%2Ftmp:6?ssl=true").unwrap();
        let expected = [("host", "::1,db,/tmp"), ("port", "5433,,6"), ("sslmode", "require")];
        assert_eq!(pairs, expected.map(|(keyword, value)| (keyword.into(), value.into())));
    }
}
