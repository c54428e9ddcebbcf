//! Turns the credentials of a command line into `${NAME}`, so that the file gets none of them.

use percent_encoding::percent_decode_str;

use super::amendment::Amendment;
use super::secrecy::{Secrecy, Secret, is_sensitive, looks_generated};
use super::{BadConfig, Config};

/// Any other header may be a credential, whatever its name.
const PUBLIC_HEADERS: [&str; 7] = ["accept", "content-type", "origin", "prefer", "referer", "user-agent", "version"];

pub struct Credentials<'a> {
    config: &'a Config,
    job: &'a str,
    /// The variables whose names speak of a secret, with their values.
    environment: Vec<(String, String)>,
    /// The variables that are yet to be set, with the values that they stand for.
    pub unset: Vec<(String, String)>,
    pub keys: Amendment,
}

impl<'a> Credentials<'a> {
    pub fn new(config: &'a Config, job: &'a str) -> Self {
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_for_sources = |name: &str| is_plain(name) && is_sensitive(name) && !name.starts_with("PG");
        let mut environment = Vec::from_iter(all.filter(|(name, value)| is_for_sources(name) && value.len() >= 8));
        environment.sort();
        Self { config, job, environment, unset: Vec::new(), keys: Amendment::default() }
    }

    /// The shell has often put in a variable's value, and then that variable is meant.
    fn known(&self, value: &str) -> Option<String> {
        let mut all = self.environment.iter().chain(&self.unset);
        all.find(|(_, own)| own == value).map(|(name, _)| format!("${{{name}}}"))
    }

    fn variable(&mut self, purpose: &str, value: &str) -> String {
        if value.is_empty() || value.contains("${") {
            return value.into();
        } else if let Some(known) = self.known(value) {
            return known;
        }
        let stem = format!("{}_{purpose}", self.job).to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_free = |name: &String| {
            let is_used = self.config.file.text.contains(&format!("${{{name}}}"));
            !is_used && std::env::var_os(name).is_none() && self.unset.iter().all(|(other, _)| other != name)
        };
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(is_free).expect("there is no end of numbers");
        self.unset.push((name.clone(), value.into()));
        format!("${{{name}}}")
    }

    fn set(&mut self, key: &str, value: String) {
        self.keys = std::mem::take(&mut self.keys).with(key, value);
    }

    /// Takes `Name: value`.
    pub fn header(&mut self, line: &str) -> Result<(), BadConfig> {
        let is_name = |name: &str| !name.contains('.') && http::header::HeaderName::try_from(name).is_ok();
        let parts = line.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
        let Some((name, value)) = parts.filter(|(name, _)| is_name(name)) else {
            return Err(BadConfig("-H takes a header as 'Name: value'".into()));
        };
        let lower = name.to_lowercase();
        let is_public = PUBLIC_HEADERS.iter().any(|word| lower.starts_with(word) || lower.ends_with(word));
        let is_scheme = |word: &str| word.len() <= 12 && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let value = match value.split_once(' ') {
            _ if is_public && !is_sensitive(name) => value.into(),
            Some((scheme, token)) if lower.ends_with("authorization") && is_scheme(scheme) => {
                format!("{scheme} {}", self.variable("token", token.trim()))
            }
            _ => self.variable(lower.trim_start_matches("x-"), value),
        };
        self.set(&format!("request.headers.{name}"), value);
        Ok(())
    }

    /// Takes `user:password`. Some sources have their key in place of the user.
    pub fn user(&mut self, pair: &str) -> Result<(), BadConfig> {
        let (user, password) = pair.split_once(':').ok_or_else(|| BadConfig("-u takes 'user:password'".into()))?;
        self.basic(user, password);
        Ok(())
    }

    fn basic(&mut self, user: &str, password: &str) {
        for (part, value) in [("user", user), ("password", password)] {
            let value = self.variable(part, value);
            self.set(&format!("request.auth.basic.{part}"), value);
        }
    }

    /// Gives the URL without its user, and with variables for the secrets of its path and query.
    pub fn url(&mut self, url: &str) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let url = url.split('#').next().unwrap_or_default();
        let (base, query) = url.split_once('?').map_or((url, None), |(base, query)| (base, Some(query)));
        let mut steps = Vec::from_iter(base.split('/').map(String::from));
        if let Some((pair, host)) = base.split('/').nth(2).and_then(|authority| authority.rsplit_once('@')) {
            let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
            self.basic(&decoded(user), &decoded(password));
            steps[2] = host.into();
        }
        // What only looks generated may be an id that the records hold too. A variable of such a name is not masked there.
        for step in steps.iter_mut().skip(3) {
            let (stem, ending) =
                step.split_at(step.rfind('.').filter(|&at| step.len() - at <= 6).unwrap_or(step.len()));
            if looks_generated(stem) || self.known(&decoded(stem)).is_some() {
                *step = self.variable("path_id", &decoded(stem)) + ending;
            }
        }
        let hide = |pair: &str| {
            let Some((spelled, value)) = pair.split_once('=') else { return pair.to_owned() };
            let (name, value) = (decoded(spelled), decoded(value));
            if is_sensitive(&name) || Secret::of_variable(&name, value.clone()).secrecy == Secrecy::Credential {
                format!("{spelled}={}", self.variable(&name, &value))
            } else if looks_generated(&value) {
                format!("{spelled}={}", self.variable(&format!("{name}_id"), &value))
            } else {
                pair.to_owned()
            }
        };
        let query = query.map(|query| Vec::from_iter(query.split('&').map(hide)).join("&"));
        steps.join("/") + &query.map_or(String::new(), |query| format!("?{query}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_stays_in_the_keys_and_each_has_its_own_variable() {
        let (config, mut random) = (Config::default(), fastrand::Rng::with_seed(36));
        for _ in 0..200 {
            let secrets: [String; 6] =
                std::array::from_fn(|at| format!("s{at}{}", String::from_iter((0..9).map(|_| random.alphanumeric()))));
            let [user, password, key, twin, token, odd] = &secrets;
            let mut found = Credentials::new(&config, "my-job");
            let url =
                found.url(&format!("https://{user}:{password}@shop.example/a?state=all&apiKey={key}&apiKey={twin}"));
            for header in [format!("Authorization: Bearer {token}"), format!("X-Odd:{odd}"), "Accept: text/csv".into()]
            {
                found.header(&header).unwrap();
            }
            assert_eq!(url, "https://shop.example/a?state=all&apiKey=${MY_JOB_APIKEY}&apiKey=${MY_JOB_APIKEY_2}");
            let lines = found.keys.lines().join("\n");
            assert!(secrets.iter().all(|secret| !lines.contains(secret)) && lines.contains("text/csv"), "{lines}");
            assert!(found.unset.iter().map(|(_, value)| value).eq(&secrets));
        }
    }
}
