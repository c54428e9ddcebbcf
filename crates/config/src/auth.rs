//! `auth`: how a source knows who asks.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::mistake::{At, Checked, Mistake};
use super::reply::Reply;
use super::request::{Parameters, Request};
use super::template::Template;
use super::values::{Several, Tree};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    Bearer(Template),
    Basic { user: Template, password: Template },
    ApiKey(ApiKey),
    Oauth2(Box<Oauth2>),
    Login(Box<Login>),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected \"value\", and \"header\" or \"query\" with its name")]
pub enum ApiKey {
    Header { header: String, value: Template },
    Query { query: String, value: Template },
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oauth2 {
    pub token_url: Template,
    pub client_id: Template,
    pub client_secret: Option<Template>,
    /// The first of a line of tokens, if the source gives a new one for each that is used.
    pub refresh_token: Option<Template>,
    pub scope: Option<Template>,
    /// Further fields of the token request, which take the place of ours.
    #[serde(default)]
    pub form: IndexMap<String, Template>,
    /// For servers that do not take the client's credentials as basic authentication.
    #[serde(default)]
    pub credentials_in_form: bool,
    header: Option<String>,
    prefix: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    url: Template,
    body: Option<Tree>,
    form: Option<Parameters>,
    #[serde(default)]
    headers: Parameters,
    /// Its place in the reply. With none, the cookies are the session.
    pub token: Option<String>,
    header: Option<String>,
    prefix: Option<String>,
}

impl Login {
    pub fn request(&self) -> Request {
        Request {
            url: Some(self.url.clone()),
            method: Some(super::request::Method::Post),
            body: self.body.clone(),
            form: self.form.clone(),
            headers: self.headers.clone(),
            redirect_to_get: Some(true),
            ..Request::default()
        }
    }

    fn templates(&self) -> Vec<(&str, &Template)> {
        let parameters = self.headers.iter().chain(self.form.iter().flatten());
        let parameters = parameters.flat_map(|(name, values)| values.0.iter().map(move |value| (&**name, &value.0)));
        parameters.chain([("url", &self.url)]).chain(self.body.iter().flat_map(|body| body.templates("body"))).collect()
    }

    fn validate(&self) -> Checked {
        if !self.url.is_absolute() {
            return Err(Mistake::new(
                "url",
                "the login's url must begin with http:// or https://, unless the source has a url",
            ));
        } else if self.token.is_none() && (self.header.is_some() || self.prefix.is_some()) {
            return Err("\"header\" and \"prefix\" need \"token\", its place in the reply".into());
        }
        self.request().validate()?;
        Reply::default().validate_places(&self.token.clone().map(|place| Several(vec![place]))).at("token")
    }
}

impl Auth {
    pub fn go_under(&mut self, base: &Template) {
        match self {
            Self::Oauth2(oauth) => oauth.token_url = oauth.token_url.under(base),
            Self::Login(login) => login.url = login.url.under(base),
            Self::Bearer(_) | Self::Basic { .. } | Self::ApiKey(_) => {}
        }
    }

    /// The name and the value of the header that carries a token.
    pub fn header(&self, token: &str) -> (&str, String) {
        let (header, prefix) = match self {
            Self::Oauth2(oauth) => (oauth.header.as_deref(), oauth.prefix.as_deref()),
            Self::Login(login) => (login.header.as_deref(), login.prefix.as_deref()),
            _ => (None, None),
        };
        let prefix = prefix.unwrap_or(if header.is_none() { "Bearer" } else { "" });
        (header.unwrap_or("Authorization"), format!("{} {token}", prefix.trim()).trim_start().into())
    }

    pub fn validate(&self) -> Checked {
        if http::header::HeaderName::try_from(self.header("").0).is_err() {
            return Err(format!("\"{}\" is not a valid header name", self.header("").0).into());
        }
        match self {
            Self::Login(login) => login.validate().at("login"),
            Self::Oauth2(oauth) if oauth.client_secret.is_none() && oauth.refresh_token.is_none() => {
                Err(Mistake::new("oauth2", "missing field `client_secret`, or `refresh_token` for that grant"))
            }
            _ => Ok(()),
        }
    }

    /// Each template, with a name that says whether it is a credential.
    pub fn templates(&self) -> Vec<(&str, &Template)> {
        match self {
            Self::Bearer(value) | Self::ApiKey(ApiKey::Header { value, .. } | ApiKey::Query { value, .. }) => {
                vec![("secret", value)]
            }
            Self::Basic { user, password } => vec![("user", user), ("secret", password)],
            Self::Login(login) => login.templates(),
            Self::Oauth2(oauth) => {
                let own = [("url", &oauth.token_url), ("user", &oauth.client_id)].into_iter();
                let own = own.chain(oauth.client_secret.iter().chain(&oauth.refresh_token).map(|it| ("secret", it)));
                let form = oauth.form.iter().map(|(name, value)| (&**name, value));
                own.chain(oauth.scope.iter().map(|scope| ("scope", scope))).chain(form).collect()
            }
        }
    }
}
