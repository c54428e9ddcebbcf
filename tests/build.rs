//! A test that needs something that is not here must show as ignored, and that is decided when it is compiled.

fn main() {
    for (variable, condition) in [
        ("INTAKE_SAMPLES", "has_samples"),
        ("INTAKE_TEST_RELEASES", "has_releases"),
        ("INTAKE_TEST_ICU", "has_icu"),
        ("INTAKE_TEST_EXTENSIONS", "has_debian_extensions"),
        ("INTAKE_TEST_CITUS", "has_citus"),
        ("INTAKE_TEST_TIMESCALE", "has_timescale"),
        ("INTAKE_TEST_TIMESCALE_COMPRESSION", "has_timescale_compression"),
        ("INTAKE_TEST_TIME_SLICES", "has_time_slices"),
    ] {
        println!("cargo::rerun-if-env-changed={variable}");
        println!("cargo::rustc-check-cfg=cfg({condition})");
        if std::env::var_os(variable).is_some() {
            println!("cargo::rustc-cfg={condition}");
        }
    }
    println!("cargo::rerun-if-env-changed=INTAKE_TEST_SOURCES");
    println!("cargo::rustc-check-cfg=cfg(installed, values(any()))");
    for program in std::env::var("INTAKE_TEST_SOURCES").unwrap_or_default().split_whitespace() {
        println!("cargo::rustc-cfg=installed=\"{program}\"");
    }
}
