// upsert, emit and a collector, with node-postgres. It finds the database by the PG* variables.
import { setTimeout } from "node:timers/promises";
import pg from "pg";

const db = new pg.Client();

/** @type {(sql: string, values?: unknown[]) => Promise<Record<string, any> | undefined>} */
const one = async (sql, values) => (await db.query(sql, values)).rows[0];

/**
 * Stands for a request. Gives the records as JSON text, and whether they are the last.
 * @type {(page: number) => Promise<[string, boolean]>}
 */
const fetchPage = async (page) => [JSON.stringify([{ id: page, name: `item ${page}` }]), page === 3];

/** @type {(run: string) => Promise<void>} */
const collect = async (run) => {
  for (let claim; (claim = await one("SELECT token, checkpoint FROM intake.claim_partition($1)", [run])); ) {
    let [token, page] = [claim.token, claim.checkpoint?.page ?? 1];
    while (token) {
      const [records, isLast] = await fetchPage(page);
      const result = await one(
        `SELECT applied, token, action, extract(epoch FROM wait)::float8 AS seconds
         FROM intake.apply_page($1, $2::text, $3::jsonb, $4)`,
        [token, records, JSON.stringify({ page: page + 1 }), isLast],
      );
      if (result.action === "stop") return;
      if (result.action === "stale") break;
      await setTimeout(1000 * (result.seconds ?? 0));
      if (result.applied) [token, page] = [result.token, page + 1];
    }
  }
};

await db.connect();
await db.query("BEGIN");
const { inserted } = await one("SELECT inserted FROM intake.upsert($1::regclass, $2::text, settings => $3::jsonb)", [
  "items",
  JSON.stringify([{ id: 100, name: "tea" }]),
  JSON.stringify({ on_bad_record: "reject" }),
]);
await db.query("SELECT intake.emit($1, $2, $3::jsonb)", ["item.added", "100", JSON.stringify({ name: "tea" })]);
await db.query("COMMIT");

const { run } = await one("SELECT intake.start_run('items') AS run");
await collect(run);
const { outcome } = await one("SELECT outcome FROM intake.finish_run($1)", [run]);
console.log(`${inserted} inserted; the run is ${outcome}`);
await db.end();
