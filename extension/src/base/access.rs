//! The levels, and the door by which a public function begins to act as the owner; see `sql/base/access.sql`.

use std::ffi::{CStr, CString};

use crate::base::sql_text::literal;
use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::error::{Error, Result, SqlState};
use crate::pg::roles::Privilege;
use crate::pg::{give_way, names, own_table, roles, spi};

sql_function!("intake_for_any_level", for_any_level);
sql_function!("intake_for_reader", for_reader);
sql_function!("intake_for_emitter", for_emitter);
sql_function!("intake_for_operator", for_operator);
sql_function!("intake_for_view", for_view);
sql_function!("intake_execute_outside_script", execute_outside_script);

#[derive(Clone, Copy)]
pub enum Level {
    Reader,
    Emitter,
    Operator,
}

impl Level {
    fn marker(self) -> &'static CStr {
        match self {
            Self::Reader => c"_reader",
            Self::Emitter => c"_emitter",
            Self::Operator => c"_operator",
        }
    }

    /// A schema that is not updated yet has no markers, and its grants on functions have decided.
    fn is_held(self) -> bool {
        own_table::find(self.marker()).is_none_or(|marker| roles::has(Privilege::References, marker))
    }

    pub fn require(self, call: &Call) -> Result<()> {
        if self.is_held() {
            return Ok(());
        }
        let role = literal(&names::identifier(&roles::name(roles::current_role())));
        let (role, level) =
            (if role.contains('\\') { &role } else { &role[1..] }, &self.marker().to_string_lossy()[1..]);
        let message = format!("permission denied for function {}", call.signature.name);
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
            .hint(format!("As a superuser, run: SELECT intake.grant_access({role}, '{level}');")))
    }

    /// Runs `work` as the extension's owner, for a caller who has the level.
    pub fn admit<T>(self, call: &Call, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.require(call)?;
        give_way::now_and_then();
        call.owner().act(work)
    }
}

fn for_any_level(call: &Call) -> Answer<'_> {
    if Level::Emitter.is_held() { Level::Emitter } else { Level::Reader }.admit(call, || Ok(call.forward()))
}

fn for_reader(call: &Call) -> Answer<'_> {
    Level::Reader.admit(call, || Ok(call.forward()))
}

fn for_emitter(call: &Call) -> Answer<'_> {
    Level::Emitter.admit(call, || Ok(call.forward()))
}

fn for_operator(call: &Call) -> Answer<'_> {
    Level::Operator.admit(call, || Ok(call.forward()))
}

/// For the function behind a view, which has the view's name after an underscore. The view's grants decide.
fn for_view(call: &Call) -> Answer<'_> {
    let name = &call.signature.name[1..];
    if !CString::new(name)
        .ok()
        .and_then(|name| own_table::find(&name))
        .is_some_and(|it| roles::has(Privilege::Select, it))
    {
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for view {name}")));
    }
    call.owner().act(|| Ok(call.forward()))
}

fn execute_outside_script(call: &Call) -> Answer<'_> {
    let statement = call.required_text("statement")?;
    let execute = || spi::connect(|spi| Ok(spi.prepare_once(statement, &[]).run(&[])));
    let role = call.get::<Option<_>>("role").unwrap_or_else(roles::current_role);
    roles::outside_any_script(|| roles::as_untrusted(role, execute))?;
    Ok(None)
}
