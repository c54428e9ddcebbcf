//! What is wrong in a configuration, and at which key.

use std::fmt;

/// An error that trying again will not cure.
#[derive(Debug)]
pub struct BadConfig(pub String);

impl fmt::Display for BadConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadConfig {}

#[derive(Debug)]
pub struct Mistake {
    /// From the section that was checked. It is empty for the section itself.
    pub key: Vec<String>,
    pub problem: String,
}

pub type Checked = Result<(), Mistake>;

impl<T: Into<String>> From<T> for Mistake {
    fn from(problem: T) -> Self {
        Self { key: Vec::new(), problem: problem.into() }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl Mistake {
    /// `key` has dots between its steps.
    pub fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: key.split('.').map(String::from).collect(), problem: problem.into() }
    }
}

pub trait At<T> {
    /// Says that the mistake lies within `key`.
    fn at(self, key: &str) -> Result<T, Mistake>;
}

impl<T, E: Into<Mistake>> At<T> for Result<T, E> {
    fn at(self, key: &str) -> Result<T, Mistake> {
        self.map_err(|error| {
            let inner: Mistake = error.into();
            Mistake { key: key.split('.').map(String::from).chain(inner.key).collect(), ..inner }
        })
    }
}
