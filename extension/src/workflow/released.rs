//! What only the schema of 0.1.0 calls, so that it works on this library until it is updated.

use crate::pg::call::sql_function;

sql_function!("intake_check_output", crate::jobs::validate_output);
sql_function!("intake_write_share", crate::cases::pages::write_tracked);
