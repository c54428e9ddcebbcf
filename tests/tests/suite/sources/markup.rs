//! XML and HTML, as their standards read them.

use intake_tests::database::Database;
use intake_tests::http::{Reply, Site};
use intake_tests::sites::items;

use super::{run, saying, take_rows};

const XML: &str = "reply.format = 'xml'\nreply.records = '/r/i'";
const HTML: &str =
    "reply = { format = 'html', envelope = 'table', records = 'tr', fields = { id = '@data-id', v = 'td' } }";

#[test]
fn an_element_gives_a_text_column_its_text() {
    let mut db = Database::new(items::TABLE);
    for (element, expected) in [
        (r#"<v lang="ko"/>"#, "''"),
        (r#"<v lang="ko">  </v>"#, "''"),
        (r#"<v xsi:nil="1"/>"#, "NULL"),
        (r#"<v xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"/>"#, "NULL"),
        (r#"<v xsi:nil="0"/>"#, "''"),
        (r#"<v nil="1">a</v>"#, "'a'"),
        ("<v><i>E. coli</i></v>", "'E. coli'"),
        ("<v>a <it>b</it> c</v>", "'a b c'"),
        (
            r#"<v lang="en">H<sub>2</sub>O <i>is <b>wet</b></i><!-- no --> &amp; <![CDATA[<cold>]]></v>"#,
            "'H2O is wet & <cold>'",
        ),
        (r#"<v xml:space="preserve"> a </v>"#, "' a '"),
        (r#"<m:v xmlns:m="media">theirs</m:v><v>ours</v>"#, "'ours'"),
        (r#"<v>ours</v><v xmlns="other">theirs</v>"#, "'ours'"),
        (r#"<m:v xmlns:m="media">alone</m:v>"#, "'alone'"),
    ] {
        run(&db, &saying(format!("<r><i><id>1</id>{element}</i></r>")), XML).exits(0);
        assert_eq!(db.run("DELETE FROM t RETURNING quote_nullable(v)"), expected, "{element}");
    }
}

#[test]
fn attributes_and_namespaces_reach_the_columns_that_ask_for_them() {
    let mut db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, title text, media text, amount numeric, currency text, file jsonb, href text, langs jsonb)",
    );
    let site = saying(
        r#"<r xmlns:media="m">
            <i id="1"><title>a</title><media:title>b</media:title><amount currency="KRW"/><file url="u" size="1"/><link href="h"/></i>
            <i id="2"><media:title>c</media:title><amount currency="USD">5</amount><t>x</t><t lang="ko">y</t></i>
            <i id="3" title="d"/>
        </r>"#,
    );
    let columns =
        "columns = { media = 'media:title', currency = 'amount@currency', href = '/link/href', langs = 't@lang' }";
    run(&db, &site, &format!("{XML}\n{columns}")).exits(0);
    assert_eq!(
        take_rows(&mut db),
        "1|a|b||KRW|{\"url\": \"u\", \"size\": \"1\"}|h|\n2||c|5|USD|||[null, \"ko\"]\n3|d||||||"
    );
}

#[test]
fn a_column_has_no_say_over_an_element_of_its_name_elsewhere() {
    let mut db = Database::new("CREATE TABLE t (id int PRIMARY KEY, status text, owner jsonb)");
    let site = saying(
        r#"<r><status code="0"/><i id="1"><status a="1"/><owner><status a="2"/></owner></i><i xmlns="other" id="2"/></r>"#,
    );
    run(&db, &site, &format!("{XML}\nreply.envelope = '/r/status/code'")).exits(0);
    assert_eq!(take_rows(&mut db), "1||{\"status\": {\"a\": \"2\"}}\n2||");
    run(&db, &saying(format!("<r xmlns='{}'/>", "n".repeat(1001))), XML).exits(1).says("over 1000 bytes");
}

#[test]
fn an_empty_resumption_token_is_the_end() {
    let site = Site::new(|request| {
        let (id, token) = if request.query("token").is_none() { (1, ">a</resumptionToken>") } else { (2, "/>") };
        Reply::new(200, format!(r#"<r><i id="{id}"/><resumptionToken cursor="1" completeListSize="2"{token}</r>"#))
    });
    let paging = "request.query.token = '{cursor}'\npaging = { style = 'cursor', next = '/r/resumptionToken' }";
    for total in ["", "reply.total = '/r/resumptionToken@completeListSize'"] {
        run(&Database::new(items::TABLE), &site, &format!("{XML}\n{paging}\n{total}")).exits(0).says("2 inserted");
        assert_eq!(site.take_requests().len(), 2);
    }
}

#[test]
fn a_fault_in_xml_has_its_line_and_column() {
    let db = Database::new(items::TABLE);
    for (body, position) in [
        ("<r>\n<i>\n  <v>가 & b</v></i></r>", "line 3, column 8"),
        ("<r>\n<i><v>a</w></i></r>", "line 2, column 8"),
        ("<r>\n\n<i>&nbsp;</i></r>", "line 3, column"),
        ("<r>\n<i a='1' a='2'/></r>", "line 2, column"),
        ("<r>\n<i>", "line 2, column 4"),
    ] {
        run(&db, &saying(body), XML).exits(1).says(&format!("not valid XML at {position}"));
    }
}

#[test]
fn html_gives_what_a_browser_without_scripts_shows() {
    let mut db = Database::new(items::TABLE);
    let hidden_row = "<template><tr data-id=2><td>pattern</td></tr></template>";
    for (cell, expected) in [
        ("1<br>2nd", "1 2nd"),
        ("a<script>var b = 1</script><style>p {}</style>c", "ac"),
        ("<p>a</p><div>b</div>c<b>d</b><ul><li>e<li>f</ul>", "a b cd e f"),
        ("<span style='color: red; DISPLAY: none'>0007</span>7<i hidden>x<b>y</b></i>8", "78"),
        ("<noscript><b>a</b></noscript><template>b</template><!-- c -->", "a"),
    ] {
        run(&db, &saying(format!("<table>{hidden_row}<tr data-id=1><td>{cell}</table>")), HTML).exits(0);
        assert_eq!(take_rows(&mut db), format!("1|{expected}"));
    }
    let data = saying("<table><tr data-id=1><td><script type=application/json>[1]</script></table>");
    run(&db, &data, &HTML.replace("'td'", "'script'")).exits(0);
    assert_eq!(take_rows(&mut db), "1|[1]");
}

#[test]
fn a_next_link_in_html_is_relative_to_its_base() {
    let site = Site::new(|request| match &*request.target {
        "/list" => Reply::new(200, "<base href=/board/><table><tr data-id=1><td></table><a rel=next href=p2>"),
        target => Reply::new(200, format!("<table><tr data-id=2><td>{target}</table>")),
    });
    let mut db = Database::new(items::TABLE);
    run(&db, &site, &format!("{HTML}\npaging = {{ style = 'link', next = 'a[rel=next]@href' }}")).exits(0);
    assert_eq!(take_rows(&mut db), "1|\n2|/board/p2");
}

#[test]
fn html_that_ends_inside_its_list_is_a_failure() {
    const PAGE: &str = "<html><body><h1>Posts</h1><div><table><tr data-id=1><td>first<tr data-id=2><td>second</table><p>footer</div></body></html>";
    let mut db = Database::new(&format!("{} INSERT INTO t VALUES (1, 'first'), (2, 'second')", items::TABLE));
    let config = format!("{HTML}\nreplace = []");
    for end in ["<table>", "fir", "first", "<tr data-id=2", "second</tab"] {
        let cut = saying(&PAGE[..PAGE.find(end).unwrap() + end.len()]);
        run(&db, &cut, &config).exits(1).says("ends inside");
        if end != "<table>" {
            run(&db, &cut, &config.replace("'table'", "'h1'")).exits(1).says("ends inside");
        }
    }
    for whole in [
        &PAGE[..PAGE.find("footer").unwrap()],
        &PAGE.replace("</table>", "").replace("<p>footer", ""),
        &PAGE.replace("</body></html>", ""),
    ] {
        run(&db, &saying(whole), &config).exits(0).says("2 unchanged");
    }
    run(&db, &saying(PAGE.replace("</body></html>", "")), &config.replace("'table'", "'body'")).exits(0);
    let trailed =
        PAGE.replace("</table>", "").replace("<p>footer", "") + "<!-- <b>cached</b> --><script>'</div>'</script>";
    run(&db, &saying(trailed), &config).exits(0);
    for (cut, envelope, records) in [
        ("<h1>a</h1><ul><li><a data-id=1><b>a</b></a></li><li><a d", "h1", "ul a"),
        ("<body><p data-id=1><b>a</b></p><p d", "body", "p"),
    ] {
        let config = config.replace("'table'", &format!("'{envelope}'")).replace("'tr'", &format!("'{records}'"));
        run(&db, &saying(cut), &config).exits(1).says("ends inside");
    }
    assert_eq!(db.run("TABLE t ORDER BY id"), "1|first\n2|second");
}
