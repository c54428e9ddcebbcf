//! Writes the upgrade script; see `scripts/write-upgrade`.

use intake_tests::upgrade_script;

fn main() -> std::io::Result<()> {
    std::fs::write(upgrade_script::path(), upgrade_script::text())
}
