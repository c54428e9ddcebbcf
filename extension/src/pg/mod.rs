//! Safe faces for the parts of PostgreSQL that pgrx does not cover, or covers too loosely. All of the extension's
//! `unsafe` is here.
//!
//! A backend has one thread, so PostgreSQL's globals are ours to read and set. A [`Value`] knows its type and borrows
//! the memory that holds it, and whatever takes one checks that type. A wrong one is an error, never a misread.

pub mod bare_table;
pub mod call;
pub mod catch;
pub mod clock;
pub mod construct;
pub mod convert;
pub mod error;
pub mod function;
pub mod give_way;
pub mod heap;
pub mod holder;
pub mod index;
mod interrupts;
pub mod locks;
pub mod lookup;
pub mod memory;
pub mod names;
pub mod own_table;
mod raw;
pub mod reserve;
pub mod roles;
pub mod routine;
pub mod row;
pub mod row_hook;
pub mod sequence;
pub mod settings;
pub mod shape;
pub mod sleep;
pub mod spelling;
pub mod spi;
pub mod table;
mod time_slice;
pub mod transactions;
pub mod types;
pub mod value;
pub mod watchdog;

pub use pgrx::pg_sys::Oid;

pub use self::interrupts::{check_stack_depth, safe_point};
pub use self::memory::Memory;
pub use self::value::Value;
