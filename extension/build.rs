//! Takes the timers' ids and functions from the server's own header, since their numbers change between versions.

use std::env;
use std::error::Error;
use std::path::Path;

use pgrx_pg_config::{PgConfig, Pgrx};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let major = (15..=18).find(|major| env::var_os(format!("CARGO_FEATURE_PG{major}")).is_some());
    let label = format!("pg{}", major.ok_or("choose a feature from pg15 to pg18")?);
    let config: PgConfig = Pgrx::from_config()?.get(&label)?;
    bindgen::builder()
        .header_contents("wrapper.h", "#include \"postgres.h\"\n#include \"utils/timeout.h\"")
        .clang_arg(format!("-I{}", config.includedir_server()?.display()))
        .allowlist_file(".*/utils/timeout.h")
        .override_abi(bindgen::Abi::CUnwind, ".*")
        .prepend_enum_name(false)
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("timeout.rs"))?;
    Ok(())
}
