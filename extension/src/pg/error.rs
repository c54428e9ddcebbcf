//! The one error type: a PostgreSQL error, ours or one that was caught.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(pub [u8; 5]);

impl SqlState {
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const DATA_EXCEPTION: Self = Self(*b"22000");
    pub const NULL_NOT_ALLOWED: Self = Self(*b"22004");
    pub const INVALID_DATETIME: Self = Self(*b"22007");
    pub const INVALID_PARAMETER: Self = Self(*b"22023");
    pub const INVALID_TEXT: Self = Self(*b"22P02");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const ACTIVE_TRANSACTION: Self = Self(*b"25001");
    pub const ROUTINE_EXCEPTION: Self = Self(*b"38000");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const AMBIGUOUS_COLUMN: Self = Self(*b"42702");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const GENERATED_ALWAYS: Self = Self(*b"428C9");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const INVALID_COLUMN_REFERENCE: Self = Self(*b"42P10");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const PROGRAM_LIMIT: Self = Self(*b"54000");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const QUERY_CANCELED: Self = Self(*b"57014");

    pub fn in_class(self, classes: &[&str]) -> bool {
        classes.iter().any(|class| self.0.starts_with(class.as_bytes()))
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: SqlState,
    pub message: String,
    pub fields: Box<Fields>,
}

#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub datatype: Option<String>,
    pub constraint: Option<String>,
}

impl Error {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), fields: Box::default() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(SqlState::INVALID_PARAMETER, message)
    }

    /// The call is a right one at the wrong time.
    pub fn untimely(message: impl Into<String>) -> Self {
        Self::new(SqlState::NOT_IN_PREREQUISITE_STATE, message)
    }

    pub fn concurrent_update() -> Self {
        Self::new(SqlState::SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
    }

    pub fn out_of_memory() -> Self {
        Self::new(SqlState::OUT_OF_MEMORY, "out of memory").hint("Pass fewer records at a time.")
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.fields.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.fields.hint = Some(hint.into());
        self
    }

    /// Hints at the name that `wrong` was probably meant to be, or else at all of them.
    pub fn suggest<'a>(self, wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<&str> = names.into_iter().collect();
        match nearest(wrong, names.iter().copied()) {
            Some((nearest, likeness)) if likeness > 0.7 => self.hint(format!("Did you mean \"{nearest}\"?")),
            _ => self.hint(format!("Choose from: {}.", names.join(", "))),
        }
    }
}

/// The name that is most like `wrong`, with their likeness from 0 to 1.
pub fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<(&'a str, f64)> {
    let wrong = excerpt(wrong).to_lowercase();
    names.map(|name| (name, strsim::jaro_winkler(&wrong, &name.to_lowercase()))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Unwinds to the nearest `catch`, as an error of PostgreSQL's own does.
pub fn raise(error: Error) -> ! {
    std::panic::resume_unwind(Box::new(error))
}

/// The start of a user's text, short enough for a message.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
