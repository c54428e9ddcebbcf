//! The values that the file writes into a request's query, user and headers. Nobody can tell which are secrets, so none
//! is stored.

use percent_encoding::percent_decode_str;
use regex::NoExpand;
use url::{Url, form_urlencoded};

use super::request::{Parameters, Request};
use super::secrecy::{Secrecy, looks_generated};

pub const HIDDEN: &str = "***";

pub struct Literals {
    query: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    user: Option<String>,
}

impl Literals {
    pub fn of(request: &Request) -> Self {
        let of = |parameters: &Parameters| {
            let values = parameters.iter().flat_map(|(name, values)| values.0.iter().map(move |it| (name, &it.0)));
            Vec::from_iter(values.filter_map(|(name, value)| Some((name.clone(), value.literal()?))))
        };
        let (url, is_literal) = (request.url.as_ref().map_or("", |url| &url.source), |it: &&str| !it.contains('{'));
        let in_url = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&')).filter(is_literal);
        let in_url = in_url.flat_map(|pair| form_urlencoded::parse(pair.as_bytes()).into_owned());
        let user = url.split('/').nth(2).and_then(|authority| authority.rsplit_once('@')).map(|(user, _)| user);
        Self {
            query: in_url.chain(of(&request.query)).collect(),
            headers: of(&request.headers),
            user: user.filter(is_literal).map(String::from),
        }
    }

    /// Has those that cannot be words taken out of whatever a source says back, even if a variable stands beside them.
    pub fn register(request: &Request) {
        let own = Self::of(request);
        let spelled = request.query.iter().chain(&request.headers);
        let spelled = spelled.flat_map(|(name, values)| values.0.iter().map(move |it| (&**name, &it.0.source)));
        let in_url = own.query.iter().map(|(name, value)| (&**name, value));
        for (name, value) in spelled.chain(in_url).chain(own.user.iter().map(|user| ("user", user))) {
            for word in value.split([' ', '{', '}']).filter(|word| looks_generated(word)) {
                secrets::register(&format!("<{name}>"), word, false);
            }
        }
    }

    /// For a reply that quotes the query.
    pub fn hide_in_text(&self, text: &str) -> String {
        self.query.iter().filter(|(_, value)| !value.is_empty()).fold(text.into(), |text, (name, value)| {
            let pair = secrets::spellings(&format!("{name}={value}"));
            pair.replace_all(&text, NoExpand(&format!("{name}={HIDDEN}"))).into()
        })
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))
    }

    pub fn hide_in(&self, url: &mut Url) {
        hide_parameters(url, |name, value| {
            let is_it = |own: &String| *own == value || percent_decode_str(own.trim()).decode_utf8_lossy() == value;
            self.query.iter().any(|(own_name, own)| own_name == name && is_it(own))
        });
        if self.user.is_some() && (!url.username().is_empty() || url.password().is_some()) {
            let _ = url.set_password(None).and(url.set_username(HIDDEN));
        }
    }

    /// A URL as it is stored. One that the source gave may hold secrets that no configuration names, so a parameter's
    /// name is enough.
    pub fn link(&self, url: &Url) -> String {
        let mut url = url.clone();
        self.hide_in(&mut url);
        hide_parameters(&mut url, |name, _| Secrecy::of(name) >= Secrecy::MaybeCredential);
        let query = url.query().map_or(String::new(), |query| format!("?{query}"));
        secrets::scrub(&format!("{}{}{query}", url.origin().ascii_serialization(), url.path()))
    }
}

fn hide_parameters(url: &mut Url, is_hidden: impl Fn(&str, &str) -> bool) {
    let hide = |pair: &str| match (pair.split_once('='), form_urlencoded::parse(pair.as_bytes()).next()) {
        (Some((spelled, _)), Some((name, value))) if is_hidden(&name, &value) => format!("{spelled}={HIDDEN}"),
        (None, Some((name, _))) if is_hidden(&name, "") => HIDDEN.into(),
        _ => pair.to_owned(),
    };
    url.set_query(url.query().map(|query| Vec::from_iter(query.split('&').map(hide)).join("&")).as_deref());
}
