//! What the views show to whom; see `sql/base/visibility.sql`.

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Label;
use crate::pg::{roles, settings};

sql_function!("intake_is_own", is_own);
sql_function!("intake_may_read", may_read);

fn is_only_a_reader() -> bool {
    settings::get(c"intake.as_reader") == "on"
}

fn is_own(call: &Call) -> Answer<'_> {
    let owner = call.get::<Option<Label<String>>>("owner").map_or(String::new(), |owner| owner.0);
    Ok(Some((!is_only_a_reader() && roles::viewer_acts_for(&owner)).into()))
}

fn may_read(call: &Call) -> Answer<'_> {
    let role = match call.get::<Option<Label<String>>>("role") {
        Some(role) => roles::named(&role.0),
        None if is_only_a_reader() => return Ok(Some(false.into())),
        None => roles::viewer(),
    };
    Ok(Some(roles::may_read_whole(role, call.get::<Option<_>>("target").unwrap_or_default()).into()))
}
