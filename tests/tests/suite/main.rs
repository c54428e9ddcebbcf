//! The black-box tests, as one binary because each binary is linked on its own.

mod upsert;
