//! www.courtauction.go.kr.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::http::{Reply, Request, Site};

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Alive,
    /// Removed at the source: unlisted, and its service records answer 500.
    Dead,
    /// It answers as a dead one does, and is still listed.
    Disowned,
    /// Its service records answer as the question whether a dead one exists.
    WithoutRecords,
    /// Its service records answer 500, though it exists.
    Outage,
    /// The same, and the question whether it exists gets this status and body.
    Unreadable(u16, &'static str),
}

pub struct Case {
    pub health: Health,
    pub lots: usize,
    pub sale_day: String,
    pub service_records: usize,
}

#[derive(Default)]
pub struct World {
    /// By court and case number.
    pub cases: BTreeMap<(String, String), Case>,
    /// The two lists of the first court's notice.
    pub corrections: Vec<Entry>,
    pub cancellations: Vec<Entry>,
}

pub struct Entry {
    /// It may name several.
    pub cases: String,
    /// Empty for all of them.
    pub lot: &'static str,
    pub text: &'static str,
    pub date: &'static str,
}

fn entries(list: &[Entry], text_field: &str) -> Value {
    let row = |entry: &Entry| json!({"csNo": entry.cases, "dspslSeq": entry.lot, text_field: entry.text, "crrctPbancYmd": entry.date});
    list.iter().map(row).collect()
}

pub fn court_code(court: usize) -> String {
    format!("B{:06}", 210 + court)
}

pub fn case_number(case: usize) -> String {
    format!("2026타경{}", 1000 + case)
}

fn data(status: u16, mut data: Value) -> Reply {
    data["ipcheck"] = true.into();
    Reply::json(json!({"status": status, "message": "정상", "errors": null, "data": data}))
}

impl World {
    pub fn new(courts: usize, cases_each: usize, sale_day: &str) -> Self {
        let keys =
            (0..courts).flat_map(|court| (0..cases_each).map(move |case| (court_code(court), case_number(case))));
        let case = || Case { health: Health::Alive, lots: 1, sale_day: sale_day.into(), service_records: 2 };
        Self { cases: keys.map(|key| (key, case())).collect(), ..Self::default() }
    }

    pub fn case(&mut self, court: usize, case: usize) -> &mut Case {
        self.cases.get_mut(&(court_code(court), case_number(case))).unwrap()
    }

    pub fn serve(self) -> (Site, Arc<Mutex<Self>>) {
        let world = Arc::new(Mutex::new(self));
        let shared = world.clone();
        (Site::new(move |request| shared.lock().unwrap().answer(request)), world)
    }

    fn search(&self, body: &Value) -> Reply {
        let (court, number) = (&body["dma_srchGdsDtlSrchInfo"]["cortOfcCd"], |name| {
            body["dma_pageInfo"][name].as_u64().unwrap() as usize
        });
        assert!([10, 20, 50, 100].contains(&number("pageSize")));
        let mut lots = Vec::new();
        for ((_, case_no), case) in
            self.cases.iter().filter(|((code, _), case)| court == code && case.health != Health::Dead)
        {
            lots.extend((1..=case.lots).map(|lot| {
                json!({"boCd": court, "srnSaNo": case_no, "maemulSer": lot.to_string(), "mokmulSer": "1", "maeGiil": case.sale_day,
                    "gamevalAmt": "450,000,000", "minmaePrice": 360_000_000})
            }));
        }
        let page: Vec<_> =
            lots.iter().skip((number("pageNo") - 1) * number("pageSize")).take(number("pageSize")).collect();
        data(200, json!({"dma_pageInfo": {"totalCnt": lots.len().to_string()}, "dlt_srchResult": page}))
    }

    fn answer(&self, request: &Request) -> Reply {
        if request.path() == "/pgj/index.on" {
            return Reply::new(200, "<html></html>").header("Set-Cookie", "JSESSIONID=1; Path=/");
        } else if request.header("Cookie").is_none() {
            return Reply::json(json!({"status": 200, "data": {"ipcheck": false}}));
        }
        let body = request.json();
        let asked = body.as_object().unwrap().values().next().unwrap();
        let text = |name: &str| asked[name].as_str().unwrap().to_owned();
        let case = || &self.cases[&(text("cortOfcCd"), text("csNo"))];
        let count = |list: &[Entry]| if text("cortOfcCd") == court_code(0) { list.len() } else { 0 }.to_string();
        match request.path().rsplit('/').next().unwrap() {
            "searchControllerMain.on" => self.search(&body),
            "selectRletDspslPbanc.on" => {
                let notice = json!({"dspslRealId": format!("N-{}", text("cortOfcCd")), "cortOfcCd": text("cortOfcCd"), "jdbnCd": "1002",
                    "bidDvsCd": "000331", "dspslDxdyYmd": "20260427", "corCnt": count(&self.corrections), "canCnt": count(&self.cancellations)});
                data(200, json!({"dlt_rletDspslPbancLst": [notice]}))
            }
            "selectRletDspslPbancDtl.on" => {
                let (corrections, cancellations) =
                    (entries(&self.corrections, "crrctCtt"), entries(&self.cancellations, "crrctPbancCtt"));
                data(200, json!({"result": {"crrctPbancLst": corrections, "rtrcnPbancLst": cancellations}}))
            }
            "selectDlvrOfdocDtsDtl.on" if case().health == Health::Alive => {
                let records = vec![json!({"dlvrDts": "채무자 개시결정정본 발송"}); case().service_records];
                data(200, json!({"dlt_dlvrDtsLst": records, "dlt_ofdocDtsLst": [{"rcptDts": "등기필증 제출"}]}))
            }
            "selectDlvrOfdocDtsDtl.on" if case().health == Health::WithoutRecords => data(204, json!({})),
            "selectDlvrOfdocDtsDtl.on" => {
                Reply::new(500, r#"{"errors": {"errorMessage": "잠시 후 다시 이용해 주십시오."}}"#)
            }
            "selectAuctnCsSrchRslt.on" => match case().health {
                Health::Dead | Health::Disowned => {
                    data(204, json!({"dma_csBasInf": null, "dlt_rletCsIntrpsLst": null}))
                }
                Health::Unreadable(status, body) => Reply::new(status, body),
                Health::Alive | Health::Outage | Health::WithoutRecords => {
                    data(200, json!({"dma_csBasInf": {"csNo": text("csNo")}}))
                }
            },
            _ => Reply::new(404, ""),
        }
    }
}
