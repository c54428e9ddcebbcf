//! Names for SQL. Those of objects are qualified, so that `search_path` changes nothing.

use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys::{self, SysCacheIdentifier};

use super::raw::{c_string, owned};
use super::{Oid, settings};

/// In quotes only if it needs them.
pub fn identifier(name: &str) -> String {
    let name = c_string(name);
    // SAFETY: takes a terminated string and gives one, which may be the same and is copied while that lives.
    settings::neutral(|| unsafe { owned(pg_sys::quote_identifier(name.as_ptr())) }).unwrap_or_default()
}

fn schema(oid: Oid) -> String {
    // SAFETY: a catalog lookup, which gives null or a terminated string.
    identifier(&unsafe { owned(pg_sys::get_namespace_name(oid)) }.unwrap_or_default())
}

/// # Safety
/// `Row` must be the struct of the cache's catalog, whose key is an OID.
unsafe fn find<Row>(cache: u32, oid: Oid, read: impl FnOnce(&Row) -> (Oid, *const c_char)) -> Option<(String, String)> {
    // SAFETY: the caller's promise. The tuple is used before its release.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as c_int, oid.into()).as_mut()?;
        let (namespace, name) = read(&*pg_sys::heap_tuple_get_struct::<Row>(tuple));
        let name = owned(name);
        pg_sys::ReleaseSysCache(tuple);
        Some((schema(namespace), name?))
    }
}

pub fn of_relation(oid: Oid) -> Option<String> {
    let read = |row: &pg_sys::FormData_pg_class| (row.relnamespace, row.relname.data.as_ptr());
    // SAFETY: the struct is that of the cache.
    unsafe { find(SysCacheIdentifier::RELOID, oid, read) }
        .map(|(schema, name)| format!("{schema}.{}", identifier(&name)))
}

pub fn of_collation(oid: Oid) -> Option<String> {
    let read = |row: &pg_sys::FormData_pg_collation| (row.collnamespace, row.collname.data.as_ptr());
    // SAFETY: the struct is that of the cache.
    unsafe { find(SysCacheIdentifier::COLLOID, oid, read) }
        .map(|(schema, name)| format!("{schema}.{}", identifier(&name)))
}

/// `OPERATOR(schema.=)`.
pub fn of_operator(oid: Oid) -> Option<String> {
    let read = |row: &pg_sys::FormData_pg_operator| (row.oprnamespace, row.oprname.data.as_ptr());
    // SAFETY: the struct is that of the cache.
    unsafe { find(SysCacheIdentifier::OPEROID, oid, read) }.map(|(schema, name)| format!("OPERATOR({schema}.{name})"))
}

/// With the length or precision that `modifier` stands for.
pub fn of_type(oid: Oid, modifier: i32) -> String {
    let flags = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY) as u16;
    // SAFETY: a catalog lookup, which returns a terminated string.
    settings::neutral(|| unsafe { owned(pg_sys::format_type_extended(oid, modifier, flags)) }).unwrap_or_default()
}

pub fn has_relation(schema: &CStr, name: &CStr) -> bool {
    // SAFETY: catalog lookups, which answer InvalidOid for "none".
    unsafe {
        let schema = pg_sys::get_namespace_oid(schema.as_ptr(), true);
        schema != Oid::INVALID && pg_sys::get_relname_relid(name.as_ptr(), schema) != Oid::INVALID
    }
}
