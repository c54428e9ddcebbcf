"""What the shop has at first."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from oauth2_provider.models import Application

from shop.models import Customer, Entry, Line, Order, Product, Tax

PLAIN_LISTS = ["categories", "suppliers", "warehouses", "reviews", "coupons", "shipments", "events"]


@transaction.atomic
def fill():
    user = User.objects.create_user("etl", password="CANARY-password")
    Application.objects.create(
        user=user,
        client_id="collector",
        client_secret="CANARY-client-secret",
        client_type="confidential",
        authorization_grant_type="password",
    )
    for number in range(1, 26):
        address = {"city": f"city {number}", "geo": {"lat": number / 2}} if number % 5 else None
        customer = Customer.objects.create(email=f"{number}@example.org", address=address)
        Product.objects.create(name=f"product {number}", stock=number, tags=["new", "red"][: number % 3])
        order = Order.objects.create(customer=customer, updated_at=timezone.now() - timedelta(days=30 - number))
        for count in (1, 2):
            Tax.objects.create(line=Line.objects.create(order=order, count=count), rate=0.25)
    for kind in PLAIN_LISTS:
        Entry.objects.bulk_create(Entry(kind=kind, name=f"{kind} {number}") for number in range(25))
