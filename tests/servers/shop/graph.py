from collections.abc import Iterable

import strawberry
from strawberry import relay

from shop import models


@strawberry.type
class Product(relay.Node):
    id: relay.NodeID[int]
    name: str
    tags: list[str]


@strawberry.type
class Query:
    @relay.connection(relay.ListConnection[Product])
    def products(self) -> Iterable[Product]:
        return [Product(id=row.id, name=row.name, tags=row.tags) for row in models.Product.objects.order_by("id")]


schema = strawberry.Schema(Query)
