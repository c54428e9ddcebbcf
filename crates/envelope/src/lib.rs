//! What a reply has around its records, and whether that says that the list goes on.

mod leaves;
mod roles;
mod signs;
mod totals;

pub use self::leaves::{Leaf, leaves, members};
pub use self::roles::{Role, flag, loosely, scalar};
pub use self::signs::{Read, Sign, is_ignored, objection, signs};
pub use self::totals::believed;
