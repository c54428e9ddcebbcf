"""The benchmark's job as a dlt pipeline. Takes the site's URL and the database's."""

import sys

import dlt
from dlt.sources.rest_api import rest_api_source


def collect(site: str, database: str) -> None:
    source = rest_api_source(
        {
            "client": {"base_url": site, "paginator": {"type": "page_number", "base_page": 1, "total_path": None}},
            "resources": [
                {
                    "name": "notices",
                    "primary_key": ["notice_no", "revision"],
                    "write_disposition": {"disposition": "merge", "strategy": "upsert", "skip_unchanged_rows": True},
                }
            ],
        }
    )
    pipeline = dlt.pipeline("notices", destination=dlt.destinations.postgres(database), dataset_name="peer")
    # CSV is its fastest way into PostgreSQL.
    pipeline.run(source, loader_file_format="csv")


if __name__ == "__main__":
    collect(sys.argv[1], sys.argv[2])
