//! Writes the upgrade scripts; see `scripts/write-upgrade`.

use intake_tests::upgrade_script;

fn main() -> std::io::Result<()> {
    upgrade_script::all().into_iter().try_for_each(|(path, text)| std::fs::write(path, text))
}
