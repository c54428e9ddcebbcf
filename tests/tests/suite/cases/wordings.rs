//! The default patterns, on model-labelled wordings.

use intake_tests::database::literal;

use super::*;

const WITHDRAWN: &[&str] = &[
    "취하",
    " 취소 ",
    "[기각]",
    "취하/취소",
    "경매 취하",
    "경매신청이 취하되었습니다.",
    "본 사건은 취하됨",
    "채권자의 경매신청 취하로 종국",
    "1. 임의경매개시결정 취소",
    "부동산임차권 기일 취하/취소",
    "cancelled",
    "WITHDRAWN.",
    "Withdrawn by the creditor",
    "The sale has been cancelled",
    "Auction canceled.",
    "Notice: this case was dismissed",
    "Cancellation of the sale",
];

const POSTPONED: &[&str] = &[
    "변경",
    "연기",
    "기일취소",
    "기일 변경",
    "매각기일 연기(2026. 6. 1.)",
    "변경 후 추후지정",
    "기일 취소, 변경 후 추후지정",
    "채권자의 신청으로 매각기일을 변경합니다",
    "매각기일 추후 지정",
    "postponed",
    "Adjourned until further notice",
    "Sale postponed to 3 June",
    "The auction is rescheduled",
    "Sale date cancelled",
];

const ABOUT_SOMETHING_ELSE: &[&str] = &[
    "최저매각가격 변경",
    "매각장소 변경",
    "매각조건 변경",
    "매각물건명세서 변경",
    "유치권 신고 취하서 제출됨",
    "임차인의 배당요구 취하",
    "배당기일 변경",
    "매각결정기일 변경",
    "중복사건 취하",
    "2025타경123(중복) 사건 취하",
    "가압류 취소",
    "항고 기각",
    "소유자 변경",
    "담당 경매계 변경",
    "현황조사 연기",
    "매각기일 변경 없음",
    "기일 변경 신청 기각",
    "경매 취하 여부는 확인 바람",
    "변경사항 없음",
    "면적 정정",
    "viewing cancelled",
    "Cancelled viewing on Friday",
    "The open house is postponed",
    "Lien withdrawn",
    "Tenant's objection dismissed",
    "Sale venue changed",
    "Reserve price changed",
    "The sale is not cancelled",
    "Motion to postpone the sale denied",
    "Cancellation of the lease",
    "Bids cannot be withdrawn",
    "Lot 3 withdrawn",
];

#[test]
fn only_text_about_the_sale_or_the_case_hides_it() {
    let labelled = [(WITHDRAWN, "withdrawn"), (POSTPONED, "postponed"), (ABOUT_SOMETHING_ELSE, "active unmatched")];
    let (mut db, mut wrong) = (tracked("{}"), Vec::new());
    for (text, expected) in labelled.iter().flat_map(|(texts, effect)| texts.iter().map(move |text| (text, effect))) {
        let found = db.run(&format!(
            "BEGIN; SELECT concat_ws(' ', state, note) FROM intake.apply_correction('j', '{{c,1}}', {}, '2026-03-01'); ROLLBACK",
            literal(text)
        ));
        if found != *expected {
            wrong.push(format!("{text}: {found}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn decomposed_hangul_and_a_long_notice_read_the_same() {
    let mut db = tracked("{}");
    let apply = |text: &str| format!("SELECT state FROM intake.apply_correction('j', '{{c,1}}', {text}, '2026-03-01')");
    assert_eq!(db.run(&apply("repeat('최저매각가격 변경, ', 20000)")), "active");
    assert_eq!(db.run(&apply("normalize('기일취소', NFD)")), "postponed");
}
