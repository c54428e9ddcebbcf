"""A folder of CSV files as a dlt pipeline. Takes the reader, the folder and the database's URL."""

import sys

import dlt
from dlt.sources.filesystem import filesystem, read_csv, read_csv_duckdb


def collect(reader: str, folder: str, database: str) -> None:
    read = read_csv_duckdb(chunk_size=100_000, use_pyarrow=True) if reader == "arrow" else read_csv()
    notices = (filesystem(bucket_url=folder, file_glob="*.csv") | read).with_name("notices")
    notices.apply_hints(
        primary_key=["notice_no", "revision"], write_disposition={"disposition": "merge", "strategy": "upsert"}
    )
    pipeline = dlt.pipeline("notices", destination=dlt.destinations.postgres(database), dataset_name="peer")
    pipeline.run(notices, loader_file_format="csv")


if __name__ == "__main__":
    collect(sys.argv[1], sys.argv[2], sys.argv[3])
