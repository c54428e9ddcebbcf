//! From only a URL, `preview` gives a job that works.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Request, Site};
use intake_tests::sites::{items, portal};
use serde_json::{Value, json};

use super::{bare, bare_job, saying};

const ALL: usize = 45;

/// Ten of the records, and where the next ten begin.
fn from(start: usize) -> (Value, Option<usize>) {
    (items::records(start + 1..=ALL.min(start + 10)), Some(start + 10).filter(|next| *next < ALL))
}

fn number(request: &Request, name: &str) -> Option<usize> {
    request.query(name).map(|number| number.parse().unwrap())
}

/// Does what the preview says, to the letter, and gives the job.
#[track_caller]
fn follow(site: &Site, argument: &str, job: &str, table: &str) -> String {
    let mut db = Database::new("");
    let driver = Driver::new(&db, job);
    let shown = driver.run(&["preview", argument]).exits(0);
    let keys: Vec<_> = shown.stdout.lines().filter_map(|line| line.strip_prefix("--   ")).collect();
    let is_replaced = |line: &&str| keys.iter().any(|key| key.split(" =").next() == line.split(" =").next());
    let job = job.lines().filter(|line| !is_replaced(line)).chain(keys.iter().copied()).collect::<Vec<_>>().join("\n");
    db.run(&shown.stdout);
    driver.write("intake.toml", &job);
    let finished = driver.run(&["run"]).exits(0).says(&format!("{ALL} inserted"));
    assert!(!finished.stdout.contains("warning") && !finished.stdout.contains("no column"), "{}", finished.stdout);
    assert_eq!(db.number(&format!("SELECT count(*) FROM {table}")), ALL as i64);
    assert!(driver.run(&["--json", "preview", table]).exits(0).json()[0]["suggested"] == json!([]), "{job}");
    site.take_requests();
    job
}

/// Both from the bare URL, and from a job that has nothing else.
#[track_caller]
fn works(query: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let site = Site::new(answer);
    let url = format!("{}/v1/things{query}", site.url);
    follow(&site, "t", &format!("[jobs.t]\ntable = 't'\nrequest.url = '{url}'"), "t");
    follow(&site, &url, "", "things")
}

#[test]
fn a_bare_array_and_json_lines() {
    assert_eq!(works("", |_| Reply::json(items::records(1..=ALL))).lines().count(), 3);
    works("", |_| Reply::new(200, (1..=ALL).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>()));
    works("?page=1&per_page=10", |request| Reply::json(from((request.number("page") - 1) * 10).0));
}

#[test]
fn an_envelope_of_results_next_and_count() {
    let job = works("", |request| {
        let (results, next) = from(number(request, "at").unwrap_or(0));
        let next = next.map(|at| format!("http://{}/v1/things?at={at}", request.header("Host").unwrap()));
        Reply::json(json!({"count": ALL, "next": next, "previous": null, "results": results}))
    });
    assert!(job.contains("reply.total = \"/count\""), "{job}");
    let job = works("", |_| Reply::json(json!({"count": ALL, "next": null, "results": items::records(1..=ALL)})));
    assert!(job.contains("paging.next = \"/next\""), "{job}");
}

#[test]
fn a_link_header() {
    works("", |request| {
        let (records, next) = from(number(request, "at").unwrap_or(0));
        next.iter().fold(Reply::json(records), |reply, at| reply.header("Link", &format!("<?at={at}>; rel=\"next\"")))
    });
}

#[test]
fn an_odata_reply() {
    works("?$count=true", |request| {
        let (records, next) = from(number(request, "$skiptoken").unwrap_or(0));
        let product = |record: &Value| json!({"@odata.etag": "W/1", "ProductID": record["id"], "SupplierID": 1, "Name": record["v"]});
        let mut body = json!({"@odata.context": "$metadata#Products", "@odata.count": ALL});
        body["value"] = records.as_array().unwrap().iter().map(product).collect();
        next.iter().for_each(|at| body["@odata.nextLink"] = format!("things?$skiptoken={at}").into());
        Reply::json(body)
    });
}

/// Takes the cursor only as GraphQL would: by a variable that is declared and used.
fn connection(query: &str, variables: &Value) -> Reply {
    let cursor =
        variables["after"].as_str().filter(|_| query.contains("$after: String") && query.contains("after: $after"));
    let start = cursor.map_or(0, |cursor| cursor[1..].parse().unwrap());
    let (records, next) = from(start);
    let edges: Value = records.as_array().unwrap().iter().map(|node| json!({"cursor": "x", "node": node})).collect();
    let page_info = json!({"hasNextPage": next.is_some(), "endCursor": format!("c{}", start + 10)});
    Reply::json(json!({"data": {"shop": {"things": {"totalCount": ALL, "edges": edges, "pageInfo": page_info}}}}))
}

#[test]
fn a_relay_connection() {
    const QUERY: &str = "{shop{things(first:10){totalCount edges{node{id v}} pageInfo{hasNextPage endCursor}}}}";
    works(&format!("?query={}", QUERY.replace(' ', "%20").replace('{', "%7B").replace('}', "%7D")), |request| {
        connection(
            &request.query("query").unwrap(),
            &request.query("variables").map_or(Value::Null, |text| text.parse().unwrap()),
        )
    });
    let site = Site::new(|request| connection(request.json()["query"].as_str().unwrap(), &request.json()["variables"]));
    let declared = QUERY.replace("{shop", "query($after: String){shop").replace("first:10", "after: $after");
    for query in [QUERY, &declared] {
        follow(&site, "t", &bare_job(&site, &format!("request.body.query = '{query}'")), "t");
    }
}

#[test]
fn the_envelope_of_data_go_kr() {
    let page = |request: &Request| from((number(request, "pageNo").unwrap_or(1) - 1) * 10).0;
    let job = works("?pageNo=1&numOfRows=10&type=json&inqryDiv=1", move |request| portal::envelope(page(request), ALL));
    assert!(job.contains("preset = \"data-go-kr\"") && job.contains("things?inqryDiv=1\""), "{job}");
    works("", move |request| {
        let row = |record: &Value| {
            format!("<item><bidNtceNo>R{}</bidNtceNo><bidNtceOrd>000</bidNtceOrd></item>", record["id"])
        };
        let rows: String = page(request).as_array().unwrap().iter().map(row).collect();
        let body = format!("<body><items>{rows}</items><totalCount>{ALL}</totalCount></body>");
        Reply::new(200, format!("<response><header><resultCode>00</resultCode></header>{body}</response>"))
    });
}

#[test]
fn cursors_offsets_and_pages_from_zero_are_tried_before_they_are_suggested() {
    works("", |request| {
        let (items, next) = from(number(request, "pageToken").unwrap_or(0));
        Reply::json(json!({"items": items, "nextPageToken": next.map(|at| at.to_string())}))
    });
    works("", |request| {
        let (data, next) = from(number(request, "starting_after").unwrap_or(0));
        Reply::json(json!({"data": data, "has_more": next.is_some()}))
    });
    works("", |request| {
        Reply::json(json!({"rows": from(number(request, "offset").unwrap_or(0)).0, "meta": {"total": ALL}}))
    });
    let job = works("", |request| {
        Reply::json(json!({"content": from(number(request, "page").unwrap_or(0) * 10).0, "totalElements": ALL}))
    });
    assert!(job.contains("paging.first = 0"), "{job}");
    works("", |_| Reply::json((1..=ALL).map(|id| (format!("k{id}"), json!({"v": id}))).collect::<Value>()));

    works("?page=3", |request| Reply::json(from((request.number("page").max(1) - 1) * 10).0));
    works("?_limit=10&_page=1", |request| {
        Reply::json(from((request.number("_page").min(5) - 1) * 10).0).header("X-Total-Count", &ALL.to_string())
    });

    let deaf = saying(json!({"items": items::records(1..=10), "total": ALL}));
    let shown = bare(&deaf, "").1.run(&["preview", "t"]).exits(0).says("short of its own total");
    assert!(!shown.stdout.contains("paging."));
}

#[test]
fn a_proposal_rests_on_several_pages_at_the_sources_rate() {
    let site = Site::new(|request| {
        let page = request.number("page");
        Reply::json(json!([{"id": page, "price": if page < 3 { json!(5) } else { json!(5.5) }}]))
    });
    let config = "request.query.page = '{page}'\npaging.style = 'page'\nsource = 's'\n[sources.s]\nrate = '5/1s'";
    let (mut db, driver) = bare(&site, config);
    db.run("DROP TABLE t");
    let started = std::time::Instant::now();
    driver.run(&["preview", "t"]).exits(0).says("price numeric").says("first 3 records, from 3 page(s)");
    assert!(site.requests()[2].at - started >= std::time::Duration::from_millis(400));
    driver.run(&["preview", "t", "--pages", "1"]).exits(0).says("price bigint");
    assert_eq!(site.take_numbers("page"), [1, 2, 3, 1]);
}
