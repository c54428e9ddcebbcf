//! What the views show to whom; see `sql/base/visibility.sql`.

use crate::pg::call::{Answer, Call, sql_function};
use crate::pg::convert::Label;
use crate::pg::roles;

sql_function!("intake_is_own", is_own);
sql_function!("intake_may_read", may_read);

fn is_own(call: &Call) -> Answer<'_> {
    let owner = call.get::<Option<Label<String>>>("owner").map_or(String::new(), |owner| owner.0);
    Ok(Some(roles::viewer_acts_for(&owner).into()))
}

fn may_read(call: &Call) -> Answer<'_> {
    let role = call.get::<Option<Label<String>>>("role").map_or_else(roles::viewer, |role| roles::named(&role.0));
    Ok(Some(roles::may_read_whole(role, call.get::<Option<_>>("target").unwrap_or_default()).into()))
}
