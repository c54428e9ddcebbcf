//! The `Link` header (RFC 8288). The crates for it each refuse some valid headers, so it is read here.

use http::header::LINK;

use crate::Response;

const SPACE: [char; 2] = [' ', '\t'];

struct Link<'a> {
    target: &'a str,
    parameters: Vec<(&'a str, String)>,
}

impl Link<'_> {
    /// Only the first of a name counts.
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }
}

/// Gives a parameter's value, and what follows it.
fn value(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        // An unquoted value may be more than the RFC's token, since `type=text/html` is common.
        let (bare, rest) = text.split_at(text.find([';', ',']).unwrap_or(text.len()));
        return (!bare.contains(['<', '"'])).then(|| (bare.trim_end().into(), rest));
    };
    let (mut value, mut characters) = (String::new(), quoted.chars());
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next()?),
            other => value.push(other),
        }
    }
}

fn parse(mut rest: &str) -> Option<Vec<Link<'_>>> {
    let mut links = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return Some(links);
        }
        let (target, mut parameters);
        ((target, rest), parameters) = (rest.strip_prefix('<')?.split_once('>')?, Vec::new());
        while let Some(parameter) = rest.trim_start_matches(SPACE).strip_prefix(';') {
            let (name, after) = parameter.split_at(parameter.find(['=', ';', ',', '<']).unwrap_or(parameter.len()));
            let given;
            (given, rest) = match after.strip_prefix('=') {
                Some(text) => value(text.trim_start_matches(SPACE))?,
                None => (String::new(), after),
            };
            parameters.push((name.trim_matches(SPACE), given));
        }
        rest = Some(rest.trim_start_matches(SPACE)).filter(|rest| rest.is_empty() || rest.starts_with(','))?;
        links.push(Link { target, parameters });
    }
}

impl Response {
    /// The next page's URL as it is written. The error is the text of any unreadable header, which may have named one.
    pub fn next_link(&self) -> Result<Option<String>, String> {
        let is_next = |link: &&Link| {
            let mut relations = link.parameter("rel").unwrap_or_default().split([' ', '\t', '\'']);
            // An anchor makes it the next of something else.
            let is_ours = link.parameter("anchor").is_none_or(|anchor| self.url.join(anchor).as_ref() == Ok(&self.url));
            relations.any(|relation| relation.eq_ignore_ascii_case("next")) && is_ours
        };
        let mut unreadable = Vec::new();
        for header in self.headers.get_all(LINK).iter().map(|value| String::from_utf8_lossy(value.as_bytes())) {
            match parse(&header).map(|links| links.iter().find(is_next).map(|link| link.target.to_owned())) {
                Some(Some(target)) => return Ok(Some(target)),
                Some(None) => {}
                None => unreadable.push(header),
            }
        }
        if unreadable.is_empty() { Ok(None) } else { Err(unreadable.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use http::header::HeaderValue;

    use super::*;

    fn next(headers: &[String]) -> Result<Option<String>, String> {
        let mut response = Response::ok(Vec::new());
        for header in headers {
            response.headers.append(LINK, HeaderValue::from_bytes(header.as_bytes()).unwrap());
        }
        response.next_link()
    }

    fn pick(random: &mut fastrand::Rng, options: &[&str]) -> String {
        options[random.usize(..options.len())].into()
    }

    /// A link-value by the grammar of RFC 8288, section 3, with its target.
    fn link(random: &mut fastrand::Rng, relations: &[&str]) -> (String, String) {
        let pieces = ["a", "/", "?p=2", ",", ";", "rel=next", "%3E", "http://h/", "'", "=", "&"];
        let target: String = (0..random.usize(..5)).map(|_| pick(random, &pieces)).collect();
        let values =
            ["x", "\"\"", r#""a, <b>; rel=\"next\"""#, r#""\\""#, "\"다음, é\"", "UTF-8'de'n%c3%a4chstes", "next"];
        let mut parameters = Vec::new();
        for _ in 0..random.usize(..4) {
            let name = pick(random, &["title", "title*", "crossorigin", "rev", "related"]);
            parameters.push((name, random.bool().then(|| pick(random, &values))));
        }
        let place = random.usize(..=parameters.len());
        parameters.insert(place, (pick(random, &["rel", "REL"]), Some(pick(random, relations))));
        parameters.extend(random.bool().then(|| ("rel".into(), Some(pick(random, &["next", "prev"])))));
        let mut text = format!("<{target}>");
        for (name, value) in parameters {
            let [a, b, c, d] = [(); 4].map(|()| pick(random, &["", " ", "\t "]));
            text += &format!("{a};{b}{name}{}", value.map_or(String::new(), |value| format!("{c}={d}{value}")));
        }
        (text, target)
    }

    #[test]
    fn any_valid_header_gives_its_next_url() {
        let mut random = fastrand::Rng::with_seed(43);
        let others = ["prev", "\"first last\"", "\"next-archive\"", "\"http://example.org/next\""];
        let nexts = ["next", "Next", "\"next\"", "\"next last\"", "\"last  NEXT\"", r#""n\ext""#];
        for _ in 0..20_000 {
            let mut links: Vec<_> = (0..random.usize(..4)).map(|_| link(&mut random, &others).0).collect();
            links.extend(random.bool().then(|| "<c2>; rel=next; anchor=\"#comments\"".to_owned()));
            let (text, target) = random.bool().then(|| link(&mut random, &nexts)).unzip();
            links.extend(text);
            random.shuffle(&mut links);
            let (first, second) = links.split_at(random.usize(..=links.len()));
            let headers = [first, second].map(|links| links.join(&pick(&mut random, &[",", ", ", " , ,,\t,"])));
            assert_eq!(next(&headers), Ok(target), "{headers:?}");
        }
    }

    #[test]
    fn a_broken_header_is_not_taken_for_the_end() {
        for header in [
            "/p2; rel=next",
            "</p2; rel=next",
            "</p2>; rel=\"next",
            "</p1>; rel=prev </p2>; rel=next",
            "</p2> rel=next",
        ] {
            assert_eq!(next(&[header.into()]), Err(header.into()));
        }
    }
}
