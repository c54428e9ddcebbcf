//! A client with its cookies and its token.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use config::auth::Auth;
use tokio::sync::Mutex;

use super::grants::Access;
use crate::source::http::Http;

pub struct Session {
    pub http: Http,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub access: Option<Access>,
    pub serial: Serial,
    /// The last token that the source did not take.
    pub refused: Option<String>,
    /// Why the source gave no token, if asking again would get the same answer, and when.
    pub refusal: Option<(String, Instant)>,
}

/// Which of a session's tokens a request had.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Serial(u64);

impl State {
    pub fn replace(&mut self, access: Access) {
        (self.access, self.serial) = (Some(access), Serial(self.serial.0 + 1));
    }

    /// False if there was none.
    pub fn drop_access(&mut self) -> bool {
        self.access.take().map(|access| self.refused = access.token).is_some()
    }
}

thread_local! {
    /// By the source's name, the keeper's, and the way of logging in.
    static SHARED: RefCell<HashMap<[String; 3], Rc<Session>>> = RefCell::default();
}

impl Session {
    /// A source may allow few logins, or one session at a time, so its jobs share one.
    pub fn is_shared(auth: &Auth) -> bool {
        matches!(auth, Auth::Login(_)) || matches!(auth, Auth::Oauth2(oauth) if oauth.refresh_token.is_some())
    }

    /// One that is not shared is kept only for a `keeper`, which is the name of a job.
    pub fn of(
        source: &str,
        keeper: Option<&str>,
        auth: Option<&Auth>,
        client: impl FnOnce() -> Result<Http>,
    ) -> Result<Rc<Self>> {
        let keeper = if auth.is_some_and(Self::is_shared) { Some("") } else { keeper };
        let name = keeper.map(|keeper| [source.into(), keeper.into(), format!("{auth:?}")]);
        if let Some(known) = SHARED.with_borrow(|shared| shared.get(name.as_ref()?).cloned()) {
            return Ok(known);
        }
        let session = Rc::new(Self { http: client()?, state: Mutex::default() });
        SHARED.with_borrow_mut(|shared| shared.extend(name.map(|name| (name, session.clone()))));
        Ok(session)
    }

    pub fn forget_all() {
        SHARED.take();
    }
}
