//! Damages valid input, for the fuzz tests.

const FRAGMENTS: &str = r#"" \ \u \ud800 \u0000 { } [ ] , : . - + / % $ ${ {{ < > </ & &# ; ' = @ * ~ ( ) e E T Z 0 1 9 00 24 60 1e999 -0 9999999999999999999
    2147483648 null true NaN infinity 년 월 日 é 😀 <![CDATA[ <!-- <?xml %Y YYYY BC"#;

/// `short` rounds, or a hundred times as many under `scripts/test --long`.
pub fn rounds(short: usize) -> usize {
    if std::env::var_os("INTAKE_TEST_LONG").is_some() { short * 100 } else { short }
}

/// One of the seeds, after up to four edits.
pub fn mutate(random: &mut fastrand::Rng, seeds: &[&str]) -> String {
    let mut text = seeds[random.usize(..seeds.len())].to_owned();
    for _ in 0..random.u8(..5) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..4).pow(2));
        let other = seeds[random.usize(..seeds.len())];
        let replacement = match random.u8(..8) {
            0 => String::new(),
            1 => text[start..end].repeat(random.usize(2..40)),
            2 => other[other.floor_char_boundary(random.usize(..=other.len()))..].into(),
            3 => random.char('\t'..='~').into(),
            _ => random.choice(FRAGMENTS.split_whitespace().collect::<Vec<_>>()).unwrap().into(),
        };
        text.replace_range(start..end, &replacement);
    }
    text
}
