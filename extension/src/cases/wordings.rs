//! The default patterns for the text of a correction, as PostgreSQL's regular expressions.
//!
//! Notices withdraw, cancel and change many things. So a verdict counts only where it is all of the text, or where its
//! clause begins with the sale or the case.

use std::sync::LazyLock;

const NO_LETTERS: &str = "[^a-z가-힣]*";
/// Punctuation, or a reason such as "on the creditor's request".
const CLAUSE_BREAK: &str = r"[].,;:\n]\s*|(로|인한|인하여|인해|따라|의하여|의해)\s+";

const KOREAN_QUALIFIERS: &str = r"((본|이|해당|위|금일|채권자의?|신청인의?|부동산|임차권)\s*)*";
const KOREAN_CASE: &str = r"(임의|강제)?\s*경매\s*(사건|신청|절차|개시\s*결정)?|사건|건|매각\s*(절차)?";
const KOREAN_DATE: &str = r"(매각|경매|입찰)?\s*기일";
const KOREAN_PARTICLE: &str = r"\s*[은는이가을를]?\s*";
/// What may follow a verdict and leave it standing. "변경 없음" and "취하 신청" do not.
const KOREAN_ENDING: &str = r"\s*(결정|공고)?\s*(됨|함|되었음|되었습니다|됩니다|합니다)?";
const KOREAN_CLAUSE_END: &str = r"(\s*($|[.,;/(\n])|으?로\s|되어\s)";

const ENGLISH_CASE: &str = r"((the|this)\s+)?((foreclosure|public|judicial)\s+)?(sale|auction|case)";
const ENGLISH_VERBS: &str = r"\s+((is|was|has|been|now|hereby)\s+)*";
/// What may follow a bare verdict: "withdrawn by the creditor", but not "cancelled viewing".
const ENGLISH_ADVERBS: &str = r"\s+(by|at|on|to|until|due to|because|indefinitely|sine die)\M";

/// Each field is a choice of words.
struct Verdict {
    korean_of_case: &'static str,
    korean_of_date: &'static str,
    english: &'static str,
    english_of_date: &'static str,
    english_noun: &'static str,
}

impl Verdict {
    fn pattern(&self) -> String {
        let Self { korean_of_case, korean_of_date, english, english_of_date, english_noun } = self;
        let korean_clause = format!(
            "{KOREAN_QUALIFIERS}(({KOREAN_CASE}){KOREAN_PARTICLE}({korean_of_case})\
             |{KOREAN_DATE}{KOREAN_PARTICLE}({korean_of_date})){KOREAN_ENDING}{KOREAN_CLAUSE_END}"
        );
        let english_clause = format!(
            "{ENGLISH_CASE}({ENGLISH_VERBS}({english})|\\s+date{ENGLISH_VERBS}({english_of_date}))\\M\
             |({english_noun})\\s+of\\s+{ENGLISH_CASE}\\s*($|[.,;(])"
        );
        let label = format!("({korean_of_case}){KOREAN_ENDING}|{english}|{english_noun}");
        format!(
            "^{NO_LETTERS}((({label}){NO_LETTERS})+$|({english}){ENGLISH_ADVERBS})\
             |(^{NO_LETTERS}|{CLAUSE_BREAK})({korean_clause}|{english_clause})"
        )
    }
}

pub static WITHDRAWN: LazyLock<String> = LazyLock::new(|| {
    Verdict {
        korean_of_case: "취하|취소|기각",
        korean_of_date: "취하",
        english: "withdrawn|cancell?ed|dismissed|called off",
        english_of_date: "withdrawn",
        english_noun: "withdrawal|cancellation",
    }
    .pattern()
});

/// A date that is cancelled leaves the case standing.
pub static POSTPONED: LazyLock<String> = LazyLock::new(|| {
    Verdict {
        korean_of_case: r"연기|(변경|연기)?\s*후?\s*추후\s*지정|변경",
        korean_of_date: r"변경|연기|취소|(변경|연기|취소)?\s*후?\s*추후\s*지정",
        english: "postponed|adjourned|rescheduled",
        english_of_date: "postponed|adjourned|rescheduled|changed|cancell?ed",
        english_noun: "postponement|adjournment",
    }
    .pattern()
});
