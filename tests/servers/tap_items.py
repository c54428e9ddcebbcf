"""A Singer tap for one list that is paged by number, and perhaps sorted by a cursor."""

from collections.abc import Mapping
from typing import Any

from singer_sdk import RESTStream, Stream, Tap
from singer_sdk.pagination import PageNumberPaginator


class Items(RESTStream[int]):
    name = "t"
    path = "/"
    is_sorted = True
    STATE_MSG_FREQUENCY = 100

    @property
    def url_base(self) -> str:
        return self.config["url"]

    def get_new_paginator(self) -> PageNumberPaginator:
        return PageNumberPaginator(start_value=1)

    def get_url_params(self, context: Mapping[str, Any] | None, next_page_token: int | None) -> dict[str, Any]:
        return {"page": next_page_token, "after": self.get_starting_replication_key_value(context) or 0}


class TapItems(Tap):
    name = "tap-items"

    def discover_streams(self) -> list[Stream]:
        items = Items(self, schema={"type": "object", "properties": self.config["properties"]})
        items.primary_keys = self.config["key"]
        items.replication_key = self.config.get("cursor")
        return [items]


if __name__ == "__main__":
    TapItems.cli()
