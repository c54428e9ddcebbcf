"""One request for each item, 16 at once, as a dlt pipeline. Takes the site's URL, the count and the database's URL."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import dlt
from dlt.sources.helpers import requests


def collect(site: str, count: int, database: str) -> None:
    os.environ["EXTRACT__WORKERS"] = "16"

    @dlt.resource(selected=False)
    def items() -> Iterator[int]:
        yield from range(1, count + 1)

    @dlt.transformer(
        parallelized=True,
        primary_key=["notice_no", "revision"],
        write_disposition={"disposition": "merge", "strategy": "upsert"},
    )
    def notices(item: int) -> Any:
        return requests.get(f"{site}/?id={item}").json()

    pipeline = dlt.pipeline("notices", destination=dlt.destinations.postgres(database), dataset_name="peer")
    pipeline.run(items | notices, loader_file_format="csv")


if __name__ == "__main__":
    collect(sys.argv[1], int(sys.argv[2]), sys.argv[3])
