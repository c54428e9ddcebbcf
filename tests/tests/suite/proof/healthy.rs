//! Replies in the shapes that well-known APIs document. None may raise a false alarm.

use super::*;

const SIZE: usize = 5;

/// One page of a list.
struct At {
    ids: Vec<usize>,
    start: usize,
    total: usize,
}

impl At {
    fn items(&self) -> Value {
        records(self.ids.clone())
    }

    /// `None` where the list is empty, for the sources that then leave it out.
    fn some_items(&self) -> Option<Value> {
        (!self.ids.is_empty()).then(|| self.items())
    }

    fn each(&self, wrap: impl Fn(usize) -> Value) -> Value {
        self.ids.iter().map(|&id| wrap(id)).collect()
    }

    fn tags(&self, name: &str) -> String {
        self.ids.iter().map(|id| format!("<{name}><id>{id}</id></{name}>")).collect()
    }

    fn end(&self) -> usize {
        self.start + self.ids.len()
    }

    fn has_more(&self) -> bool {
        self.end() < self.total
    }

    fn page(&self) -> usize {
        self.start / SIZE + 1
    }

    fn pages(&self) -> usize {
        self.total.div_ceil(SIZE)
    }

    /// The place after this page, even if that is the end.
    fn edge(&self) -> String {
        format!("c{}", self.end())
    }

    fn cursor(&self) -> Option<String> {
        self.has_more().then(|| self.edge())
    }

    fn link(&self) -> Option<String> {
        self.cursor().map(|cursor| format!("/list?cursor={cursor}"))
    }

    fn own_link(&self) -> String {
        format!("/list?cursor=c{}", self.start)
    }

    fn with_link_header(&self, reply: Reply) -> Reply {
        let next = self.link().map_or(String::new(), |link| format!(", <{link}>; rel=\"next\""));
        reply.header("Link", &format!("</list>; rel=\"first\"{next}"))
    }
}

/// Null members are left out.
fn sparse(mut body: Value) -> Reply {
    fn strip(value: &mut Value) {
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(strip);
        }
    }
    strip(&mut body);
    Reply::json(body)
}

fn xml(text: String) -> Reply {
    Reply::new(200, text).header("Content-Type", "application/xml")
}

/// The job's keys. `way` is a style, or that and the place of `next`. `size` is the source's name for a page's size.
fn keys(way: &str, size: &str, records: &str, more: &str) -> String {
    let (style, next) = way.split_once(' ').map_or((way, None), |(style, next)| (style, Some(next)));
    let mut lines = vec!["replace = true".to_owned(), more.replace("; ", "\n")];
    lines.extend((!records.is_empty()).then(|| format!("reply.records = '{records}'")));
    lines.extend(next.map(|next| format!("paging.next = '{next}'")));
    lines.extend((!style.is_empty()).then(|| format!("paging.style = '{style}'")));
    lines.extend((!["", "link"].contains(&style)).then(|| format!("request.query.{style} = '{{{style}}}'")));
    lines.extend((!size.is_empty()).then(|| format!("request.query.'{size}' = '{SIZE}'")));
    lines.join("\n")
}

type Shape = (&'static str, String, fn(&At) -> Reply);

#[rustfmt::skip]
fn shapes() -> Vec<Shape> {
    vec![
        ("GitHub", keys("link", "per_page", "", ""), |at| at.with_link_header(
            Reply::json(at.items()).header("X-RateLimit-Remaining", "4999").header("X-RateLimit-Limit", "5000"))),
        ("GitHub search", keys("link", "per_page", "/items", ""), |at| at.with_link_header(
            Reply::json(json!({"total_count": at.total, "incomplete_results": false, "items": at.items()})))),
        ("GitLab", keys("page", "per_page", "", "reply.total = 'header:X-Total'"), |at| Reply::json(at.items())
            .header("X-Total", &at.total.to_string()).header("X-Total-Pages", &at.pages().max(1).to_string())
            .header("X-Next-Page", &at.cursor().map_or(String::new(), |_| (at.page() + 1).to_string()))),
        ("Stripe", keys("cursor /data/-1/id", "limit", "/data", "paging.has_more = '/has_more'"), |at| Reply::json(
            json!({"object": "list", "url": "/v1/charges", "has_more": at.has_more(), "data": at.items()}))),
        ("Slack", keys("cursor /response_metadata/next_cursor", "limit", "/members", ""), |at| Reply::json(json!({
            "ok": true, "members": at.items(), "cache_ts": 1_700_000_000,
            "response_metadata": {"next_cursor": at.cursor().unwrap_or_default()}}))),
        ("Jira", keys("offset", "maxResults", "/issues", "reply.total = '/total'"), |at| Reply::json(json!({
            "expand": "schema,names", "startAt": at.start, "maxResults": SIZE, "total": at.total, "issues": at.items()}))),
        ("Jira by token", keys("cursor /nextPageToken", "maxResults", "/issues", ""), |at| sparse(
            json!({"issues": at.items(), "nextPageToken": at.cursor(), "isLast": !at.has_more()}))),
        ("Airtable", keys("cursor /offset", "pageSize", "/records", ""), |at| sparse(
            json!({"records": at.items(), "offset": at.cursor()}))),
        ("HubSpot", keys("cursor /paging/next/after", "limit", "/results", ""), |at| sparse(json!({
            "results": at.items(), "paging": at.cursor().map(|after| json!({"next": {"after": after, "link": at.link()}}))}))),
        ("Relay", keys("cursor /data/items/pageInfo/endCursor", "first", "/data/items/edges/*/node",
            "paging.has_more = '/data/items/pageInfo/hasNextPage'"), |at| Reply::json(json!({
            "data": {"items": {"totalCount": at.total,
                "edges": at.each(|id| json!({"cursor": format!("c{}", id + 1), "node": {"id": id}})),
                "pageInfo": {"hasNextPage": at.has_more(), "hasPreviousPage": at.start > 0, "endCursor": at.edge()}}},
            "extensions": {"cost": {"throttleStatus": {"maximumAvailable": 2000, "currentlyAvailable": 1990}}}}))),
        ("OData", keys("link /@odata.nextLink", "$top", "/value", ""), |at| sparse(json!({
            "@odata.context": "/$metadata#Items", "@odata.count": at.total, "value": at.items(), "@odata.nextLink": at.link()}))),
        ("Microsoft Graph delta", keys("link /@odata.nextLink", "$top", "/value", ""), |at| sparse(json!({
            "value": at.items(), "@odata.nextLink": at.link(), "@odata.deltaLink": (!at.has_more()).then_some("/list?token=a1")}))),
        ("OData 2", keys("link /d/__next", "", "/d/results", ""), |at| sparse(
            json!({"d": {"results": at.items(), "__count": at.total.to_string(), "__next": at.link()}}))),
        ("CKAN", keys("offset", "limit", "/result/records", "reply.total = '/result/total'"), |at| Reply::json(json!({
            "help": "/api/3/action/help_show", "success": true,
            "result": {"records": at.items(), "limit": SIZE, "total": at.total, "total_was_estimated": false,
                "_links": {"start": "/list", "next": format!("/list?offset={}", at.start + SIZE)}}}))),
        ("Spring", keys("page", "size", "/content", "reply.total = '/totalElements'"), |at| Reply::json(json!({
            "content": at.items(), "pageable": {"pageNumber": at.page(), "pageSize": SIZE, "offset": at.start, "paged": true},
            "totalElements": at.total, "totalPages": at.pages(), "last": !at.has_more(), "first": at.start == 0,
            "size": SIZE, "numberOfElements": at.ids.len(), "empty": at.ids.is_empty()}))),
        ("Spring HAL", keys("link /_links/next/href", "size", "/_embedded/items", "reply.total = '/page/totalElements'"),
            |at| sparse(json!({
            "_embedded": at.some_items().map(|items| json!({"items": items})),
            "_links": {"self": {"href": at.own_link()}, "next": at.link().map(|href| json!({"href": href}))},
            "page": {"size": SIZE, "totalElements": at.total, "totalPages": at.pages(), "number": at.page() - 1}}))),
        ("Django REST", keys("link /next", "page_size", "/results", ""), |at| Reply::json(json!({
            "count": at.total, "next": at.link(), "previous": (at.start > 0).then_some("/list"), "results": at.items()}))),
        ("Socrata", keys("offset", "$limit", "", ""), |at| Reply::json(at.items())
            .header("X-SODA2-Fields", r#"["id","v"]"#).header("X-SODA2-Data-Out-Of-Date", "false")),
        ("data.go.kr", keys("page", "numOfRows", "/response/body/items", "reply.total = '/response/body/totalCount'"),
            |at| Reply::json(json!({"response": {"header": {"resultCode": "00", "resultMsg": "NORMAL SERVICE."}, "body": {
            "items": at.some_items().unwrap_or("".into()), "numOfRows": SIZE, "pageNo": at.page(), "totalCount": at.total}}}))),
        ("odcloud", keys("page", "perPage", "/data", "reply.total = '/matchCount'"), |at| Reply::json(json!({
            "currentCount": at.ids.len(), "data": at.items(), "matchCount": at.total, "page": at.page(), "perPage": SIZE,
            "totalCount": 9000}))),
        ("Google Calendar", keys("cursor /nextPageToken", "maxResults", "/items", ""), |at| sparse(json!({
            "kind": "calendar#events", "etag": "\"p33c\"", "updated": "2026-01-01T00:00:00Z", "items": at.items(),
            "nextPageToken": at.cursor(), "nextSyncToken": (!at.has_more()).then_some("CPDAlvWDx70C")}))),
        ("Salesforce", keys("link /nextRecordsUrl", "", "/records", ""), |at| sparse(
            json!({"totalSize": at.total, "done": !at.has_more(), "nextRecordsUrl": at.link(), "records": at.items()}))),
        ("Zendesk", keys("cursor /meta/after_cursor", "page[size]", "/tickets", "paging.has_more = '/meta/has_more'"),
            |at| Reply::json(json!({
            "tickets": at.items(), "meta": {"has_more": at.has_more(), "after_cursor": at.edge(), "before_cursor": "c0"},
            "links": {"next": format!("/list?cursor={}", at.edge()), "prev": "/list"}}))),
        ("Notion", keys("cursor /next_cursor", "page_size", "/results", ""), |at| Reply::json(json!({
            "object": "list", "results": at.items(), "next_cursor": at.cursor(), "has_more": at.has_more(),
            "type": "page", "page": {}, "request_id": "7c1f-44aa"}))),
        ("Twilio", keys("link /next_page_uri", "PageSize", "/messages", ""), |at| Reply::json(json!({
            "messages": at.items(), "page": at.page() - 1, "page_size": SIZE, "start": at.start, "end": at.end(),
            "uri": at.own_link(), "first_page_uri": "/list", "next_page_uri": at.link(), "previous_page_uri": null}))),
        ("Facebook Graph", keys("link /paging/next", "limit", "/data", ""), |at| sparse(json!({
            "data": at.items(), "paging": {"cursors": {"before": "MTAx", "after": at.edge()}, "next": at.link()}}))),
        ("JSON:API", keys("link /links/next", "page[size]", "/data", ""), |at| Reply::json(json!({
            "data": at.items(), "included": [{"type": "people", "id": "9", "attributes": {"total": 500}}],
            "links": {"self": at.own_link(), "next": at.link(), "last": "/list?cursor=c10"}, "meta": {"totalPages": at.pages()}}))),
        ("Laravel", keys("link /next_page_url", "per_page", "/data", ""), |at| Reply::json(json!({
            "current_page": at.page(), "data": at.items(), "from": at.start + 1, "last_page": at.pages().max(1),
            "last_page_url": "/list?page=3", "next_page_url": at.link(), "per_page": SIZE, "to": at.end(), "total": at.total,
            "links": [{"url": at.link(), "label": "Next &raquo;", "active": false}]}))),
        ("WordPress", keys("link", "per_page", "", ""), |at| at.with_link_header(Reply::json(at.items())
            .header("X-WP-Total", &at.total.to_string()).header("X-WP-TotalPages", &at.pages().to_string()))),
        ("Elasticsearch", keys("offset", "size", "/hits/hits/*/_source", ""), |at| Reply::json(json!({
            "took": 300, "timed_out": false, "_shards": {"total": 50, "successful": 50, "failed": 0},
            "hits": {"total": {"value": at.total, "relation": "eq"}, "hits": at.each(|id| json!({"_source": {"id": id}}))}}))),
        ("Solr", keys("cursor /nextCursorMark", "rows", "/response/docs", ""), |at| Reply::json(json!({
            "responseHeader": {"status": 0, "QTime": 30, "params": {"rows": "5"}},
            "response": {"numFound": at.total, "start": 0, "docs": at.items()}, "nextCursorMark": at.edge()}))),
        ("CouchDB find", keys("cursor /bookmark", "limit", "/docs", ""), |at| Reply::json(
            json!({"docs": at.items(), "bookmark": at.edge(), "warning": "No matching index found"}))),
        ("DynamoDB", keys("cursor /LastEvaluatedKey/id", "Limit", "/Items", ""), |at| sparse(json!({
            "Items": at.items(), "Count": at.ids.len(), "ScannedCount": 900,
            "LastEvaluatedKey": (at.ids.len() == SIZE).then(|| json!({"id": at.edge()}))}))),
        ("Kubernetes", keys("cursor /metadata/continue", "limit", "/items", ""), |at| sparse(json!({
            "kind": "PodList", "apiVersion": "v1", "items": at.items(), "metadata": {"resourceVersion": "10245",
            "continue": at.cursor(), "remainingItemCount": at.has_more().then(|| at.total - at.end())}}))),
        ("MediaWiki", keys("cursor /continue/apcontinue", "aplimit", "/query/allpages", ""), |at| sparse(json!({
            "batchcomplete": "", "continue": at.cursor().map(|next| json!({"apcontinue": next, "continue": "-||"})),
            "query": {"allpages": at.items()}}))),
        ("Reddit", keys("cursor /data/after", "limit", "/data/children/*/data", ""), |at| Reply::json(json!({
            "kind": "Listing", "data": {"after": at.cursor(), "before": null, "dist": at.ids.len(), "modhash": "",
            "children": at.each(|id| json!({"kind": "t3", "data": {"id": id}}))}}))),
        ("ArcGIS", keys("offset", "resultRecordCount", "/features/*/attributes", ""), |at| sparse(json!({
            "objectIdFieldName": "id", "spatialReference": {"wkid": 4326}, "exceededTransferLimit": at.cursor().map(|_| true),
            "features": at.each(|id| json!({"attributes": {"id": id}}))}))),
        ("OGC API Features", keys("offset", "limit", "/features", "reply.total = '/numberMatched'"), |at| Reply::json(json!({
            "type": "FeatureCollection", "features": at.items(), "numberMatched": at.total, "numberReturned": at.ids.len(),
            "links": [{"rel": "self", "href": at.own_link()}, {"rel": at.link().map_or("prev", |_| "next"), "href": "/list"}]}))),
        ("Amazon S3", keys("cursor /ListBucketResult/NextContinuationToken", "max-keys", "/ListBucketResult/Contents",
            "reply.format = 'xml'; reply.rules = [{ at = '/ListBucketResult/KeyCount', is = '0', then = 'empty' }]"),
            |at| xml(format!(
            "<ListBucketResult><Name>b</Name><KeyCount>{}</KeyCount><MaxKeys>{SIZE}</MaxKeys><IsTruncated>{}</IsTruncated>\
             {}{}{}</ListBucketResult>",
            at.ids.len(), at.has_more(), at.tags("Contents"),
            if at.start > 0 { format!("<ContinuationToken>c{}</ContinuationToken>", at.start) } else { String::new() },
            at.cursor().map_or(String::new(), |next| format!("<NextContinuationToken>{next}</NextContinuationToken>"))))),
        ("OAI-PMH", keys("cursor /OAI-PMH/ListRecords/resumptionToken", "", "/OAI-PMH/ListRecords/record",
            "reply.format = 'xml'; reply.rules = [{ contains = 'noRecordsMatch', then = 'empty' }]"), |at| xml(match at.total {
            0 => r#"<OAI-PMH><error code="noRecordsMatch"/></OAI-PMH>"#.into(),
            total => format!(
                r#"<OAI-PMH><ListRecords>{}<resumptionToken expirationDate="2030-01-01T00:00:00Z" cursor="{}"
                   completeListSize="{total}">{}</resumptionToken></ListRecords></OAI-PMH>"#,
                at.tags("record"), at.start, at.cursor().unwrap_or_default())})),
        ("RSS", keys("", "", "/rss/channel/item", "reply.format = 'xml'; reply.envelope = '/rss/channel'"), |at| xml(format!(
            r#"<rss version="2.0" xmlns:atom="http://www.w3.org/2005/Atom"><channel><title>News</title><link>/</link>
               <atom:link href="/list" rel="self"/><ttl>60</ttl>{}</channel></rss>"#,
            At { ids: (0..at.total).collect(), ..*at }.tags("item")))),
    ]
}

#[test]
fn each_completes_on_its_last_page_when_empty_and_with_exactly_one_full_page() {
    let shapes = shapes();
    assert!(shapes.len() >= 40);
    let mut scene = Scene::new(items::TABLE, "", (shapes[0].2, 0), |request, &mut (shape, total)| {
        // A cursor that is a record's id points past that record.
        let by_cursor = |text: String| text.parse::<usize>().map_or_else(|_| text[1..].parse().unwrap(), |id| id + 1);
        let by_page = |text: String| text.parse::<usize>().unwrap().saturating_sub(1) * SIZE;
        let by_offset = request.query("offset").map(|text| text.parse().unwrap());
        let start = request.query("cursor").map(by_cursor).or(request.query("page").map(by_page)).or(by_offset);
        let start = start.unwrap_or(0);
        shape(&At { ids: (start..total).take(SIZE).collect(), start, total })
    });
    let mut alarms = Vec::new();
    for (name, keys, shape) in shapes {
        for total in [0, SIZE, 2 * SIZE + 2, 2 * SIZE] {
            // RSS cannot spell an empty list, so a feed has to have had an item before it may have none.
            let has_history = name == "RSS" && total == 0;
            scene.db.run("SELECT intake.drop_job(job) FROM intake.jobs; TRUNCATE t");
            if has_history {
                scene.set((shape, 1)).configure(&keys).run(0);
                scene.db.run("DELETE FROM t");
            }
            let finished = scene.set((shape, total)).configure(&keys).driver.run(&["run"]);
            if finished.code != Some(0) || finished.output().contains("warning") || scene.rows("t") != total as i64 {
                alarms.push(format!("{name}, {total} records: {}", finished.output()));
            }
        }
    }
    assert!(alarms.is_empty(), "{}", alarms.join("\n"));
}
