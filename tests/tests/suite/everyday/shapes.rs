//! Replies that are not a list of objects beside their count.

use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::servers::Server;

use super::{collected, counts, update_tables};

#[test]
fn a_graphql_connection_with_a_child() {
    let (shop, mut db) = (Server::shop(), Database::new(""));
    let job = format!(
        r#"[jobs.products]
        table = "products"
        request.url = "{}/graphql"
        request.body.query = """query ($after: String) {{
            products(first: 10, after: $after) {{ edges {{ node {{ id name tags }} }} pageInfo {{ endCursor hasNextPage }} }} }}"""
        request.body.variables.after = "{{cursor}}"
        reply.records = "/data/products/edges/*/node"
        paging = {{ style = "cursor", next = "/data/products/pageInfo/endCursor", has_more = "/data/products/pageInfo/hasNextPage" }}
        children = [{{ table = "tags", records = "tags", parent = {{ product = "id" }} }}]"#,
        shop.url
    );
    let driver = Driver::new(&db, &job);
    update_tables(&mut db, &driver);
    driver.run(&["run"]).exits(0).says("3 pages");
    assert_eq!(counts(&mut db, "products tags"), "25|25");
    Driver::new(&db, &job.replace("name tags", "nmae tags")).run(&["run"]).exits(1).says("Cannot query field 'nmae'");
    assert!(db.run("SELECT request FROM intake.failures").contains("--data-raw '{\"query\":\"query ($after"));
}

#[test]
fn a_total_and_a_cursor_in_headers() {
    let (_shop, mut db, _) = collected(
        "[jobs.customers]
        source = 'shop'
        table = 'customers'
        request = { url = 'by-headers/', query.cursor = '{cursor}' }
        reply = { records = '', total = 'header:X-Total-Count' }
        paging = { style = 'cursor', next = 'header:X-Next-Cursor' }",
    );
    assert_eq!(crate::last_run(&mut db, "pages, inserted, warnings"), "3|25|{}");
}

#[test]
fn datasettes_rows_as_arrays_and_its_csv_give_the_same_table() {
    let site = Server::datasette(
        r#"CREATE TABLE trees (id integer PRIMARY KEY, "Common name" text, height real);
        WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 250)
        INSERT INTO trees SELECT id, 'tree, "' || id || '"' || char(10) || '나무', nullif(id % 7, 0) / 2.0 FROM n"#,
    );
    let mut db = Database::new("");
    let config = format!(
        "[sources.trees]
        url = '{}/data'
        [jobs.by_arrays]
        source = 'trees'
        table = 'by_arrays'
        request.url = 'trees.json'
        reply = {{ records = '/rows', names = '/columns', total = '/filtered_table_rows_count' }}
        paging = {{ style = 'link', next = '/next_url' }}
        [jobs.by_csv]
        source = 'trees'
        table = 'by_csv'
        request.url = 'trees.csv?_stream=on'
        reply.format = 'csv'",
        site.url
    );
    let driver = Driver::new(&db, &config);
    update_tables(&mut db, &driver);
    driver.run(&["run"]).exits(0);
    let rows = |table| format!("SELECT id::int, common_name, height::numeric FROM {table} ORDER BY 1");
    assert_eq!(
        [db.run(&rows("by_arrays")), db.run(&rows("by_csv"))],
        [(); 2].map(|()| site.sql("SELECT * FROM trees ORDER BY id"))
    );
    driver.run(&["run", "by_csv"]).exits(0).says("0 fetched").says("no file has changed");
}
