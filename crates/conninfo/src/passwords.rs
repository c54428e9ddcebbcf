//! `.pgpass`.

/// The password of the first line that fits a host, a port, a database and a user.
pub fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            rest = match rest.strip_prefix("*:") {
                Some(rest) => rest,
                None => past_field(rest, wanted)?,
            };
        }
        let (mut password, mut characters) = (String::new(), rest.chars());
        while let Some(next) = characters.next().filter(|next| *next != ':') {
            password.push(if next == '\\' { characters.next().unwrap_or(next) } else { next });
        }
        Some(password)
    })
}

/// A colon in the wanted text need not be escaped, so an IPv6 address may stand as it is.
fn past_field<'a>(line: &'a str, wanted: &str) -> Option<&'a str> {
    let step = |rest: &'a str, character| rest.strip_prefix('\\').unwrap_or(rest).strip_prefix(character);
    wanted.chars().try_fold(line, step)?.strip_prefix(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_its_password() {
        let mut random = fastrand::Rng::with_seed(73);
        for _ in 0..3000 {
            let fields = [(); 5].map(|()| {
                String::from_iter((0..random.usize(1..5)).map(|_| random.choice(['a', ':', '\\', '*', '가']).unwrap()))
            });
            let mut spelled = fields.clone().map(|it| it.replace('\\', r"\\").replace(':', r"\:").replace('*', r"\*"));
            let mut other = spelled.clone();
            (other[random.usize(..4)], other[4]) = ("other".into(), "wrong".into());
            spelled[random.usize(..4)] = "*".into();
            let text = format!("#*:*:*:*:old\r\n{}\r\n{}\r\n*:*:*:*:last", other.join(":"), spelled.join(":"));
            let [host, port, dbname, user, password] = fields;
            assert_eq!(find(&text, [&host, &port, &dbname, &user]), Some(password), "{text}");
        }
        assert_eq!(find("::1:5432:a:b:word", ["::1", "5432", "a", "b"]), Some("word".into()));
        assert_eq!(find("db:5432:shop:etl:word", ["db", "5432", "shop", "et"]), None);
    }
}
