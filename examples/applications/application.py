"""upsert, emit and a collector, with psycopg 3. It finds the database by the PG* variables."""

import json
import time

import psycopg
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb


def fetch(page: int) -> tuple[str, bool]:
    """Stands for a request. Gives the records as JSON text, and whether they are the last."""
    return json.dumps([{"id": page, "name": f"item {page}"}]), page == 3


def collect(db: psycopg.Connection) -> str:
    run = db.execute("SELECT intake.start_run('items') AS id").fetchone().id
    while claim := db.execute("SELECT token, checkpoint FROM intake.claim_partition(%s)", [run]).fetchone():
        token, page = claim.token, (claim.checkpoint or {}).get("page", 1)
        while token:
            records, is_last = fetch(page)
            result = db.execute(
                """SELECT applied, token, action, extract(epoch FROM wait)::float8 AS seconds
                   FROM intake.apply_page(%s, %s::text, %s, %s)""",
                [token, records, Jsonb({"page": page + 1}), is_last],
            ).fetchone()
            if result.action == "stop":
                return finish(db, run)
            if result.action == "stale":
                break
            time.sleep(result.seconds or 0)
            if result.applied:
                token, page = result.token, page + 1
    return finish(db, run)


def finish(db: psycopg.Connection, run: int) -> str:
    return db.execute("SELECT outcome FROM intake.finish_run(%s)", [run]).fetchone().outcome


with psycopg.connect(autocommit=True, row_factory=namedtuple_row) as connection:
    with connection.transaction():
        written = connection.execute(
            "SELECT inserted FROM intake.upsert(%s::regclass, %s::text, settings => %s::jsonb)",
            ["items", json.dumps([{"id": 100, "name": "tea"}]), Jsonb({"on_bad_record": "reject"})],
        ).fetchone()
        connection.execute("SELECT intake.emit(%s, %s, %s::jsonb)", ["item.added", "100", Jsonb({"name": "tea"})])
    print(written.inserted, "inserted; the run is", collect(connection))
