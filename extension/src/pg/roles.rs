//! Whose rights the code runs with.
//!
//! A public function that needs both our tables and the user's begins as the extension's owner, and hands each step
//! that touches the user's back to its invoker. So no step has to be granted, and none can be fed made-up results.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use pgrx::pg_sys;

use super::catch::Ending;
use super::error::{Error, Result, SqlState};
use super::raw::{Override, c_string, owned};
use super::{Oid, settings};

/// Who called the public function, and how.
struct Invoker {
    role: Oid,
    search_path: String,
}

thread_local! {
    /// Set only while our own code runs as the owner.
    static INVOKER: RefCell<Option<Rc<Invoker>>> = const { RefCell::new(None) };
}

/// Acts as another role until dropped.
struct Switch {
    role: Oid,
    context: c_int,
    invoker: Option<Rc<Invoker>>,
}

impl Switch {
    fn to(role: Oid, invoker: Option<Rc<Invoker>>) -> Self {
        let mut before = Self { role, context: 0, invoker: INVOKER.replace(invoker) };
        // SAFETY: what a SECURITY DEFINER function does. The flag keeps SET ROLE from undoing it.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut before.role, &mut before.context);
            pg_sys::SetUserIdAndSecContext(role, before.context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as c_int);
        }
        before
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        INVOKER.set(self.invoker.take());
        // SAFETY: these were the values before.
        unsafe { pg_sys::SetUserIdAndSecContext(self.role, self.context) }
    }
}

pub fn current_role() -> Oid {
    // SAFETY: reads a global that is set once the session has started.
    unsafe { pg_sys::GetUserId() }
}

/// The role that owns the extension's objects.
#[derive(Clone, Copy)]
pub struct Owner(pub(super) Oid);

impl Owner {
    /// `work` must run none of the user's code, other than through [`as_invoker`].
    pub fn act<T>(self, work: impl FnOnce() -> T) -> T {
        let fresh = || Rc::new(Invoker { role: current_role(), search_path: settings::get(c"search_path") });
        let _switch = Switch::to(self.0, Some(INVOKER.with_borrow(Clone::clone).unwrap_or_else(fresh)));
        work()
    }
}

pub(super) fn acts_as_owner() -> bool {
    INVOKER.with_borrow(Option::is_some)
}

fn noted_invoker() -> Result<Rc<Invoker>> {
    INVOKER.with_borrow(Clone::clone).ok_or_else(|| {
        Error::new(SqlState::INSUFFICIENT_PRIVILEGE, "a private step of pg_intake cannot be called on its own")
            .hint("Call the public function that it belongs to.")
    })
}

pub fn invoker() -> Result<Oid> {
    Ok(noted_invoker()?.role)
}

/// Runs `work` with the invoker's rights and `search_path`. Any setting that it changes is put back, since the owner's
/// code goes on after it.
pub fn as_invoker<T>(work: impl FnOnce(Owner) -> Result<T>) -> Result<T> {
    let (invoker, owner) = (noted_invoker()?, Owner(current_role()));
    let _switch = Switch::to(invoker.role, None);
    settings::with(c"search_path", &invoker.search_path, Ending::Undo, || work(owner))
}

/// The role that the session acts as, whatever SECURITY DEFINER functions it has entered.
pub fn session_role() -> Result<Oid> {
    // SAFETY: these read globals that are set once the session has started.
    unsafe {
        // There PostgreSQL runs one role's code for another, who has not chosen to trust it.
        if pg_sys::InSecurityRestrictedOperation() || pg_sys::InNoForceRLSOperation() {
            return Err(Error::new(
                SqlState::INSUFFICIENT_PRIVILEGE,
                "cannot act for a job, source, site or sink within a security-restricted operation",
            )
            .hint("Call it outside materialized views, index expressions and the actions of foreign keys."));
        }
        Ok(pg_sys::GetOuterUserId())
    }
}

pub fn name(role: Oid) -> String {
    // SAFETY: a catalog lookup, which gives a terminated string or raises an error.
    unsafe { owned(pg_sys::GetUserNameFromId(role, false)) }.unwrap_or_default()
}

#[derive(Clone, Copy)]
pub enum Privilege {
    Select = pg_sys::ACL_SELECT as isize,
    Insert = pg_sys::ACL_INSERT as isize,
    Update = pg_sys::ACL_UPDATE as isize,
    References = pg_sys::ACL_REFERENCES as isize,
}

/// Whether the current role has that on the relation.
pub fn has(privilege: Privilege, relation: Oid) -> bool {
    // SAFETY: a catalog lookup.
    let result = unsafe { pg_sys::pg_class_aclcheck(relation, current_role(), privilege as _) };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// What an extension's script grants or makes counts as part of the extension, and `pg_dump` leaves it out. What `work`
/// does counts as the user's own.
pub fn outside_any_script<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the flag takes any bool.
    let _outside = unsafe { Override::new(&raw mut pg_sys::creating_extension, false) };
    work()
}

/// Runs another role's SQL with that role's rights, as PostgreSQL does when it refreshes a materialized view.
pub fn as_untrusted<T>(role: Oid, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let switch = Switch::to(role, None);
    // SAFETY: `switch` puts the flags back.
    unsafe { pg_sys::SetUserIdAndSecContext(role, switch.context | pg_sys::SECURITY_RESTRICTED_OPERATION as c_int) };
    settings::with(c"search_path", "pg_catalog, pg_temp", Ending::Undo, work)
}

/// The InvalidOid if there is none.
pub fn named(name: &str) -> Oid {
    // SAFETY: a catalog lookup of a terminated name.
    unsafe { pg_sys::get_role_oid(c_string(name).as_ptr(), true) }
}

/// A superuser has the privileges even of a role that is gone.
fn acts_for(role: Oid, name: &str) -> bool {
    // SAFETY: catalog lookups.
    unsafe { pg_sys::has_privs_of_role(role, named(name)) }
}

/// Whether the session's role has the privileges of the one with this name.
pub fn session_acts_for(name: &str) -> Result<bool> {
    Ok(acts_for(session_role()?, name))
}

/// Who will see what is being read: the current role or, behind a public function, its caller.
pub fn viewer() -> Oid {
    invoker().unwrap_or_else(|_| current_role())
}

/// A public function acts for the session's role, so it sees what that owns too.
pub fn viewer_acts_for(name: &str) -> bool {
    acts_for(viewer(), name) || acts_as_owner() && session_acts_for(name).unwrap_or(false)
}

/// Whether the role can read every row and column of the table. Of one that is gone, only a superuser can.
pub fn may_read_whole(role: Oid, table: Oid) -> bool {
    let is_ok = |result| result == pg_sys::AclResult::ACLCHECK_OK;
    // SAFETY: catalog lookups. The privileges are looked at only for a table and a role that exist.
    unsafe {
        let schema = pg_sys::get_rel_namespace(table);
        if role == Oid::INVALID || schema == Oid::INVALID {
            return pg_sys::superuser_arg(role);
        }
        #[cfg(feature = "pg15")]
        let usage = pg_sys::pg_namespace_aclcheck(schema, role, pg_sys::ACL_USAGE as _);
        #[cfg(not(feature = "pg15"))]
        let usage = pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, pg_sys::ACL_USAGE as _);
        let (select, all) = (pg_sys::ACL_SELECT as _, pg_sys::AclMaskHow::ACLMASK_ALL);
        is_ok(usage)
            && (is_ok(pg_sys::pg_class_aclcheck(table, role, select))
                || is_ok(pg_sys::pg_attribute_aclcheck_all(table, role, select, all)))
            && pg_sys::check_enable_rls(table, role, true) != pg_sys::CheckEnableRlsResult::RLS_ENABLED as c_int
    }
}
