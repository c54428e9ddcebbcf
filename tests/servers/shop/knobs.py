"""What a test turns, by rows in the table of knobs, and the log that it reads."""

import random
import time
from datetime import timedelta

from django.db.models import F
from django.utils import timezone
from django.utils.http import http_date

from shop.models import Knob, Order, Visit

dice = random.Random(17)


def knob(name):
    return Knob.objects.filter(name=name).values_list("value", flat=True).first() or 0


def edit_orders(now):
    """Whole seconds make ties."""
    ids = dice.sample(list(Order.objects.values_list("id", flat=True)), dice.randrange(4))
    Order.objects.filter(id__in=ids).update(version=F("version") + 1, updated_at=now.replace(microsecond=0))
    if dice.random() < 0.3:
        Order.objects.create(customer_id=1, updated_at=now.replace(microsecond=0))


def middleware(answer):
    def handle(request):
        # Its clock runs by this many seconds with each request, so that a pass outlasts any lookback.
        Knob.objects.filter(name="skew").update(value=F("value") + knob("tick"))
        now = timezone.now() + timedelta(seconds=knob("skew"))
        time.sleep(knob("delay_ms") / 1000)
        response = answer(request)
        response["Date"] = http_date(now.timestamp())
        Visit.objects.create(path=request.path, status=response.status_code)
        if knob("churn"):
            edit_orders(now)
        return response

    return handle
