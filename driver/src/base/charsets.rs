//! The names of character sets.

use encoding_rs::Encoding;

/// The Encoding Standard's labels, and those that Java and Python servers send for the same sets.
pub fn named(label: &str) -> Option<&'static Encoding> {
    match &*label.trim().to_ascii_lowercase() {
        "ms949" | "cp949" | "x-windows-949" | "uhc" | "euckr" | "euc_kr" => Some(encoding_rs::EUC_KR),
        "cp932" => Some(encoding_rs::SHIFT_JIS),
        "ms936" | "cp936" => Some(encoding_rs::GBK),
        "ms950" | "cp950" => Some(encoding_rs::BIG5),
        label => Encoding::for_label(label.as_bytes()),
    }
}
