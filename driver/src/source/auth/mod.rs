//! Adds a source's credentials to a request.

mod grants;
mod rotation;
mod session;

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use config::auth::{ApiKey, Auth};
use config::template::Place;
use openssl::base64;
use replies::Response;
use replies::{Failure, Kind};
use reqwest::StatusCode;
use secrets::Mask;

use self::grants::{Access, Grant};
pub use self::session::{Serial, Session};
use super::http::Outgoing;
use super::ledger::Ledger;
use crate::source::Halt;

const REFUSAL_STANDS: Duration = Duration::from_mins(15);

/// A source that revokes tokens faster than they can be used must not keep a request going for ever.
const MOST_SHARED_RENEWALS: u32 = 5;
const TOKEN: &str = "<access token>";

pub struct Credentials<'a> {
    auth: Option<&'a Auth>,
    /// Credentials that are made here, such as tokens, are added to it.
    pub mask: Mask,
    pub session: Rc<Session>,
}

/// How often the token was renewed for one request: because of that request (`own`), or of another (`shared`).
#[derive(Default)]
pub struct Renewals {
    own: u32,
    shared: u32,
}

/// What getting a token needs of the fetcher.
pub trait Asker {
    fn ledger(&self) -> (&dyn Ledger, &str);

    fn may_ask(&self) -> Result<(), Halt>;

    /// After a reply with no token: waits if it asked for that, and says whether to ask again.
    async fn is_worth_asking_again(&self, response: &Response, retries: u16) -> Result<bool, Halt>;
}

impl<'a> Credentials<'a> {
    pub fn new(auth: Option<&'a Auth>, mask: Mask, session: Rc<Session>) -> Self {
        Self { auth, mask, session }
    }

    fn auth_for(&self, request: &Outgoing) -> Option<&'a Auth> {
        self.auth.filter(|_| request.url.origin() == request.origin && !request.is_anonymous)
    }

    fn basic(&self, user: &str, password: &str) -> String {
        let (label, encoded) = ("<basic credentials>", base64::encode_block(format!("{user}:{password}").as_bytes()));
        secrets::register(label, &encoded, true);
        self.mask.add(label, &encoded);
        format!("Basic {encoded}")
    }

    /// Gives the serial of the token or the session that the request has, if it has one.
    pub async fn add(&self, request: &mut Outgoing, asker: &impl Asker) -> Result<Option<Serial>, Halt> {
        let auth = self.auth_for(request);
        let Some(auth @ (Auth::Oauth2(_) | Auth::Login(_))) = auth else {
            return Ok(self.add_with(request, None).map(|()| None).map_err(Failure::from)?);
        };
        let mut state = self.session.state.lock().await;
        // Asking again with a wrong password may lock the account.
        if let Some((refusal, _)) = state.refusal.as_ref().filter(|(_, at)| at.elapsed() < REFUSAL_STANDS) {
            return Err(Failure::new(Kind::Auth, refusal).into());
        } else if state.access.as_ref().is_none_or(|access| SystemTime::now() >= access.stale_at) {
            let refused = state.refused.clone();
            match self.obtain(auth, request, asker, refused).await {
                Ok(access) => state.replace(access),
                Err(Halt::Failed(failure)) if failure.kind == Kind::Auth && Session::is_shared(auth) => {
                    state.refusal = Some((failure.detail.clone(), Instant::now()));
                    return Err(failure.into());
                }
                Err(halt) => return Err(halt),
            }
        }
        let token = state.access.as_ref().and_then(|access| access.token.as_deref());
        token.inspect(|token| self.mask.add_token(TOKEN, token));
        self.add_with(request, token).map_err(Failure::from)?;
        Ok(Some(state.serial))
    }

    async fn obtain(
        &self,
        auth: &Auth,
        page: &Outgoing,
        asker: &impl Asker,
        refused: Option<String>,
    ) -> Result<Access, Halt> {
        let mut retries = 0;
        loop {
            asker.may_ask()?;
            let grant =
                Grant::new(auth, page.timeout, |user, password| self.basic(user, password)).map_err(Failure::from)?;
            let outcome = match rotation::Keys::of(auth).map_err(Failure::from)? {
                Some(keys) => {
                    rotation::renew(keys, grant, self.session.clone(), asker.ledger(), refused.clone()).await?
                }
                None => grant.ask(&self.session.http).await?,
            };
            match outcome {
                Ok(access) => return Ok(access),
                Err(denial) if asker.is_worth_asking_again(&denial.response, retries).await? => retries += 1,
                Err(denial) => return Err(denial.failure.into()),
            }
        }
    }

    /// The request with its credentials, as it was sent. The latest token is used, and no new one is asked for.
    pub fn as_sent(&self, request: &Outgoing) -> Outgoing {
        let (mut request, state) = (request.clone(), self.session.state.try_lock().ok());
        let token = state.and_then(|state| state.access.as_ref().map_or(state.refused.clone(), |it| it.token.clone()));
        // If the credentials cannot be added, that is the very failure which the caller is describing.
        let _ = self.add_with(&mut request, token.as_deref());
        request
    }

    fn add_with(&self, request: &mut Outgoing, token: Option<&str>) -> Result<()> {
        let (header, value) = match (self.auth_for(request), token) {
            (None, _) | (Some(Auth::Oauth2(_) | Auth::Login(_)), None) => return Ok(()),
            (Some(auth @ (Auth::Oauth2(_) | Auth::Login(_))), Some(token)) => auth.header(token),
            (Some(Auth::Bearer(token)), _) => ("Authorization", format!("Bearer {}", token.expand(Place::Value)?)),
            (Some(Auth::Basic { user, password }), _) => {
                ("Authorization", self.basic(&user.expand(Place::Value)?, &password.expand(Place::Value)?))
            }
            (Some(Auth::ApiKey(ApiKey::Header { header, value })), _) => (&**header, value.expand(Place::Value)?),
            (Some(Auth::ApiKey(ApiKey::Query { query, value })), _) => {
                // A next link may have it already.
                if !request.url.query_pairs().any(|(name, _)| name == *query) {
                    request.add_query(query, &value.expand(Place::Value)?);
                }
                return Ok(());
            }
        };
        request.set_header(header, &value)
    }

    /// Whether a reply says that the token or the session is no longer good. A site with sessions says so with a 403,
    /// or by leading to its login page.
    pub fn is_refused(&self, response: &Response) -> bool {
        let is_logged_out = || match self.auth {
            Some(Auth::Login(login)) if login.token.is_none() => {
                let is_login_page = |login: Outgoing| login.url.path() == response.url.path();
                response.status == StatusCode::FORBIDDEN && response.asked_wait().is_none()
                    || Outgoing::new(&login.request(), &Default::default()).is_ok_and(is_login_page)
            }
            _ => false,
        };
        response.status == StatusCode::UNAUTHORIZED || is_logged_out()
    }

    /// After the source has refused a token, says whether to try again. If another request has already replaced the
    /// token, the new one is used, since a second renewal might revoke it.
    pub async fn renew(&self, refused: Serial, renewals: &mut Renewals) -> bool {
        let mut state = self.session.state.lock().await;
        // A token from the database may already have been revoked by the source, so a second renewal is allowed.
        let most_own = if state.access.as_ref().is_none_or(|access| access.was_stored) { 2 } else { 1 };
        let is_own = state.serial == refused && state.drop_access();
        *(if is_own { &mut renewals.own } else { &mut renewals.shared }) += 1;
        if is_own { renewals.own <= most_own } else { renewals.shared <= MOST_SHARED_RENEWALS }
    }
}
