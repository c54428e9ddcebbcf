//! Orders with their lines inside, against the same rows as two flat lists of one reply.

use intake_tests::cluster::Cluster;
use intake_tests::driver::Driver;
use intake_tests::http::{Reply, Site};
use serde_json::{Value, json};

use crate::measure::{alternate, cost, require};

const PAGES: usize = 100;
const ORDERS_IN_PAGE: usize = 250;
const LINES_IN_ORDER: usize = 4;
const ROUNDS: usize = 7;
const TABLES: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, customer text, status text, total numeric(12,2), placed_at timestamptz);
    CREATE TABLE lines (id bigint PRIMARY KEY, order_id bigint, sku text, quantity integer, price numeric(12,2));
    CREATE INDEX ON lines (order_id)";
const NESTED: &str = "children = [{ table = 'lines', records = '/lines', parent = { order_id = 'id' } }]";
const FLAT: &str = "also = [{ table = 'lines', records = '/lines' }]";

fn page(number: usize, is_nested: bool) -> String {
    let (mut orders, mut all_lines) = (Vec::new(), Vec::new());
    for id in number * ORDERS_IN_PAGE..(number + 1) * ORDERS_IN_PAGE {
        let mut order = json!({
            "id": id, "customer": format!("customer {}", id % 977), "status": "paid", "total": "79.60",
            "placed_at": "2026-03-04T09:00:00+09:00",
        });
        let lines = (id * LINES_IN_ORDER..(id + 1) * LINES_IN_ORDER).map(|line| {
            json!({"id": line, "order_id": id, "sku": format!("SKU-{}", line % 4999), "quantity": 2, "price": "9.95"})
        });
        if is_nested {
            order["lines"] = Value::from_iter(lines);
        } else {
            all_lines.extend(lines);
        }
        orders.push(order);
    }
    json!({"orders": orders, "lines": all_lines, "total": PAGES * ORDERS_IN_PAGE}).to_string()
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    let sites = [true, false].map(|is_nested| {
        let pages: Vec<_> = (0..PAGES).map(|number| page(number, is_nested)).collect();
        Site::new(move |request| Reply::json(&pages[request.number("page") - 1]))
    });
    let mut databases = [(); ROUNDS].map(|()| [(); 2].map(|()| cluster.database(TABLES)));
    println!("25,000 orders of {LINES_IN_ORDER} lines in {PAGES} pages; medians of {ROUNDS} alternated runs");
    let verdicts = ["new records", "replay"].map(|phase| {
        let [nested, flat] = alternate(ROUNDS, |contender, round| {
            let db = &mut databases[round][contender];
            let config = format!(
                "[jobs.orders]\ntable = 'orders'\nrequest.url = '{}/?page={{page}}'\npaging = {{ style = 'page', first = 1 }}\n\
                 reply = {{ records = '/orders', total = '/total' }}\n{}",
                sites[contender].url,
                [NESTED, FLAT][contender]
            );
            let driver = Driver::new(db, &config);
            let measured = cost(db, |_| drop(driver.run(&["run"]).exits(0)));
            assert_eq!(
                db.number("SELECT count(order_id) FROM lines") as usize,
                PAGES * ORDERS_IN_PAGE * LINES_IN_ORDER
            );
            db.run("VACUUM ANALYZE orders, lines");
            measured
        });
        let (ratio, [nested, flat]) = (nested.time.div_duration_f64(flat.time), [nested.time, flat.time]);
        require(
            &format!("{phase}: children take {nested:.2?}, {ratio:.2}x the flat lists' {flat:.2?} (at most 1.3x)"),
            ratio <= 1.3,
        )
    });
    verdicts == [true; 2]
}
