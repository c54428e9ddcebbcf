//! A stored value is what the source meant, or its record is bad.

mod absence;
mod csv;
mod proposals;
mod spellings;
mod variations;
mod workbooks;

use intake_tests::http::Reply;

use crate::last_run;
use crate::scene::Scene;

const CSV: &str = "reply.format = 'csv'\n";
/// Has CSV read as one reply, and not as a stream.
const WHOLE: &str = "reply.records = ''";

fn table_of(kind: &str) -> String {
    format!("CREATE TABLE t (id int PRIMARY KEY, v {kind});")
}

/// Its source gives every request the same bytes.
fn serving(schema: &str, keys: &str, body: impl Into<Vec<u8>>) -> Scene<Vec<u8>> {
    Scene::new(schema, keys, body.into(), |_, body| Reply::new(200, body.clone()))
}

impl<S: Send + 'static> Scene<S> {
    fn table(&mut self) -> String {
        self.db.run("SELECT * FROM t ORDER BY 1")
    }

    /// A run leaves these rows, and a second reading of the same writes nothing.
    #[track_caller]
    fn stores(&mut self, rows: &str) -> &mut Self {
        self.run(0);
        assert_eq!(self.table(), rows);
        self.driver.run(&["run", "--full"]).exits(0);
        assert_eq!(last_run(&mut self.db, "inserted + updated + deleted, fetched > 0"), "0|t");
        self
    }

    /// A run fails, and the job gets the line that it advises for that key.
    #[track_caller]
    fn follow(&mut self, key: &str) -> &mut Self {
        let line = crate::scene::advice(&self.run(1), key);
        self.add(&if key.starts_with("reply.") { line } else { format!("settings.{line}") })
    }
}
