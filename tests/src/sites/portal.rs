//! apis.data.go.kr: procurement, pension and employment insurance.

use jiff::ToSpan;
use jiff::civil::DateTime;
use serde_json::{Value, json};

use crate::http::{Reply, Request};

/// In its decoded form.
pub const KEY: &str = "Simulated+Key/0123==";
pub const WORKPLACES: usize = 30;
pub const INSURED: usize = 201;

const BUYERS: [&str; 4] = ["서울특별시", "부산광역시 교육청", "한국도로공사", "국립중앙박물관"];
const GOODS: [&str; 5] = ["사무용 가구", "급식 식자재", "노트북 컴퓨터", "도로 제설제", "실험 기자재"];

pub fn envelope(items: Value, total: usize) -> Reply {
    let header = json!({"resultCode": "00", "resultMsg": "정상"});
    Reply::json(json!({"response": {"header": header, "body": {"items": items, "totalCount": total}}}))
}

pub fn gateway_error(code: &str) -> Reply {
    let header = format!("<errMsg>SERVICE ERROR</errMsg><returnReasonCode>{code}</returnReasonCode>");
    Reply::new(200, format!("<OpenAPI_ServiceResponse><cmmMsgHeader>{header}</cmmMsgHeader></OpenAPI_ServiceResponse>"))
}

/// The asked page of `rows`, silently capped.
pub fn slice<T: Clone>(request: &Request, rows: &[T], cap: usize) -> Vec<T> {
    let size = request.number("numOfRows").min(cap);
    rows.iter().skip((request.number("pageNo") - 1) * size).take(size).cloned().collect()
}

/// Events come `per_day`, evenly, and are numbered from the year 2000.
fn events(request: &Request, per_day: i64) -> Option<Vec<(i64, DateTime)>> {
    let bound = |name| DateTime::strptime("%Y%m%d%H%M", request.query(name)?).ok();
    let (first, last) = (bound("inqryBgnDt")?, bound("inqryEndDt")?);
    let (origin, gap) = (jiff::civil::date(2000, 1, 1).at(0, 0, 0, 0), 86_400 / per_day);
    let number = |time: DateTime| (time.duration_since(origin).as_secs() + gap - 1) / gap;
    let numbers = number(first)..number(last + 1.minute());
    (last < first + 1.month()).then(|| numbers.map(|number| (number, origin + (number * gap).seconds())).collect())
}

fn award(&(number, time): &(i64, DateTime)) -> Value {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let time = time.strftime("%Y-%m-%d %H:%M:%S").to_string();
    json!({
        "bidNtceNo": format!("R{}BK{number:08}", &time[2..4]), "bidNtceOrd": "000", "bidClsfcNo": "1", "rbidNo": "000",
        "bidNtceNm": format!("{} 구매", GOODS[random.usize(..5)]), "prtcptCnum": random.u8(1..40).to_string(),
        "bidwinnrNm": format!("주식회사 제{}상사", random.u8(..)), "bidwinnrBizno": format!("{:010}", random.u32(..)),
        "sucsfbidAmt": (random.u64(100..90_000) * 10_000).to_string(),
        "sucsfbidRate": if number % 9 == 0 { String::new() } else { format!("{}.{:03}", random.u8(80..100), random.u16(..1000)) },
        "rlOpengDt": time, "dminsttNm": BUYERS[random.usize(..4)], "rgstDt": time, "fnlSucsfDate": time[..10],
    })
}

fn contract(&(number, time): &(i64, DateTime)) -> Value {
    let time = time.strftime("%Y-%m-%d %H:%M:%S").to_string();
    json!({
        "untyCntrctNo": format!("C{number:012}"), "cntrctNm": GOODS[number as usize % 5], "cntrctCnclsDate": time[..10],
        "totCntrctAmt": format!("+{}", number % 977 * 1000), "rgstDt": time, "chgDt": "",
    })
}

/// Agencies other than G2B wrap their rows, give one row as an object, and none as "".
fn wrapped(mut rows: Vec<Value>, total: usize) -> Reply {
    let items = match rows.len() {
        0 => json!(""),
        1 => json!({"item": rows.remove(0)}),
        _ => json!({"item": rows}),
    };
    envelope(items, total)
}

fn insured(request: &Request) -> Reply {
    let row = |number: usize| {
        format!(
            "<item><saeopjaDrno>{number:010}</saeopjaDrno><saeopjangNm>제{number}공장 &amp; 상회</saeopjangNm>\
             <seongripDt>20190301</seongripDt><sangsiInwonCnt>{}</sangsiInwonCnt><addr/></item>",
            number % 50
        )
    };
    let rows = slice(request, &(0..INSURED).map(row).collect::<Vec<_>>(), 100).concat();
    let body = format!("<body><items>{rows}</items><totalCount>{INSURED}</totalCount></body>");
    Reply::new(
        200,
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<response><header><resultCode>00</resultCode></header>{body}</response>"
        ),
    )
}

/// `per_day` awards, and as many contracts, are registered each day.
pub fn answer(request: &Request, per_day: i64) -> Reply {
    if request.query("serviceKey").as_deref() != Some(KEY) {
        return gateway_error("30");
    }
    let procurement = |row: fn(&(i64, DateTime)) -> Value| match events(request, per_day) {
        Some(events) => envelope(slice(request, &events, 999).iter().map(row).collect(), events.len()),
        None => Reply::json(json!({"nkoneps.com.response.ResponseError": {"header": {"resultCode": "07"}}})),
    };
    match request.path().rsplit('/').next().unwrap() {
        "getScsbidListSttusThng" => procurement(award),
        "getCntrctInfoListThng" => procurement(contract),
        "getBassInfoSearchV2" if request.query("dataType").as_deref() == Some("json") => {
            let row = |seq: usize| json!({"seq": seq, "dataCrtYm": "202610", "wkplNm": format!("제{seq}사업장"), "bzowrRgstNo": "012345****"});
            wrapped(slice(request, &(1..=WORKPLACES).map(row).collect::<Vec<_>>(), 29), WORKPLACES)
        }
        "getDetailInfoSearchV2" => {
            let seq = request.number("seq");
            wrapped(slice(request, &[json!({"jnngpCnt": seq * 3, "crrmmNtcAmt": (seq * 450_000).to_string()})], 10), 1)
        }
        "getGySjBoheomBsshItem" => insured(request),
        _ => gateway_error("12"),
    }
}
