"""The loop that a PostgreSQL user would write, on kept connections.

Takes the database's URL, a statement with one parameter for a page, and the URLs of the lists. `{table}` in the
statement stands for t0, t1 and so on. A URL that ends in `=` gets page numbers until a page is empty.
Prints the seconds that it took, without Python's start.
"""

import http.client
import itertools
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import psycopg


def pages(site: http.client.HTTPConnection, target: str) -> Iterator[str]:
    targets = (f"{target}{number}" for number in itertools.count(1)) if target.endswith("=") else [target]
    for each in targets:
        site.request("GET", each)
        page = site.getresponse().read().decode()
        if page == "[]":
            return
        yield page


def collect(database: str, statement: str, urls: list[str]) -> None:
    site = http.client.HTTPConnection(urlsplit(urls[0]).netloc)
    with psycopg.connect(database, autocommit=True) as connection:
        for number, url in enumerate(urls):
            sql = statement.replace("{table}", f"t{number}")
            for page in pages(site, f"/?{urlsplit(url).query}"):
                connection.execute(sql, [page], prepare=True)


if __name__ == "__main__":
    began = time.perf_counter()
    collect(sys.argv[1], sys.argv[2], sys.argv[3:])
    print(time.perf_counter() - began)
