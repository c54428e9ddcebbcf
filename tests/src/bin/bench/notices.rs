//! Generated procurement notices: 12 mixed columns, with Korean text.

use intake_tests::http::{Reply, Site};
use serde_json::{Value, json};

pub const KEY: [&str; 2] = ["notice_no", "revision"];
pub const COLUMNS: [(&str, &str); 12] = [
    ("notice_no", "text"),
    ("revision", "integer"),
    ("title", "text"),
    ("agency", "varchar(100)"),
    ("method", "text"),
    ("url", "text"),
    ("budget", "bigint"),
    ("rate", "numeric(7,3)"),
    ("is_urgent", "boolean"),
    ("opens_on", "date"),
    ("posted_at", "timestamptz"),
    ("closes_at", "timestamptz"),
];

pub fn create_table(name: &str) -> String {
    let columns: String = COLUMNS.iter().map(|(name, kind)| format!("{name} {kind}, ")).collect();
    format!("CREATE TABLE {name} ({columns}PRIMARY KEY ({}));", KEY.join(", "))
}

/// Another `edition` of a notice has another budget and closing time.
pub fn notice(number: usize, edition: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut pick = |words: &[&'static str]| words[random.usize(..words.len())];
    let city = pick(&["서울특별시", "부산광역시", "경기도 수원시", "강원특별자치도 춘천시", "전라남도 여수시"]);
    let subject = pick(&["노후 상수관로 정비", "초등학교 급식실 현대화", "도로 포장 보수", "정보시스템 유지관리"]);
    let kind = pick(&["공사", "용역", "물품 구매"]);
    let method = pick(&["일반경쟁", "제한경쟁", "수의계약"]);
    let (month, day) = (random.u8(1..=11), random.u8(1..=28));
    json!({
        "notice_no": format!("R26BK{number:08}"),
        "revision": random.u8(..3),
        "title": format!("2026년 {city} {subject} {kind} ({}차)", random.u8(1..10)),
        "agency": format!("{city} 시설관리공단"),
        "method": method,
        "url": format!("https://procurement.example/notices/R26BK{number:08}"),
        "budget": random.usize(1_000_000..9_000_000_000) + edition,
        "rate": format!("{}.{:03}", random.u8(80..100), random.u16(..1000)),
        "is_urgent": random.bool(),
        "opens_on": format!("2026-{:02}-{day:02}", month + 1),
        "posted_at": format!("2026-{month:02}-{day:02} {:02}:{:02}:00", random.u8(9..18), random.u8(..60)),
        "closes_at": format!("2026-{:02}-{day:02}T10:{:02}:00+09:00", month + 1, edition % 60),
    })
}

pub fn csv_header() -> String {
    COLUMNS.map(|(name, _)| name).join(",") + "\n"
}

/// No generated value needs quotes.
pub fn csv_line(number: usize) -> String {
    let record = notice(number, 0);
    let cell = |name| record[name].as_str().map_or_else(|| record[name].to_string(), String::from);
    COLUMNS.map(|(name, _)| cell(name)).join(",") + "\n"
}

/// Pages of 1,000 notices that cost little to make: they differ only in their keys.
pub struct Pages(String);

impl Pages {
    pub fn new() -> Self {
        Self(Value::from_iter((0..1000).map(|number| notice(number, 0))).to_string())
    }

    pub fn get(&self, page: usize) -> String {
        self.0.replace("R26BK00000", &format!("R26BK{page:05}"))
    }
}

/// Serves `?page` up to `?pages`.
pub fn site() -> Site {
    let pages = Pages::new();
    Site::new(move |request| match request.number("page") {
        page if page <= request.number("pages") => Reply::json(pages.get(page)),
        _ => Reply::json("[]"),
    })
}

/// A job with default settings, for the table of its own name.
pub fn job(name: &str, site: &Site, pages: usize) -> String {
    format!(
        "[jobs.{name}]\ntable = '{name}'\nrequest.url = '{}/?pages={pages}&page={{page}}'\n\
         paging.style = 'page'\npaging.first = 1\n",
        site.url
    )
}
