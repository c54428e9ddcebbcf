from urllib.parse import parse_qs, urlsplit

from django.contrib.auth import authenticate, login
from django.http import HttpResponse
from rest_framework import authentication, generics, pagination, serializers
from rest_framework.response import Response

from shop.knobs import knob
from shop.models import Customer, Entry, Line, Order, Product, Tax


class CustomerSerializer(serializers.ModelSerializer):
    class Meta:
        model = Customer
        fields = ("id", "email", "address")


class ProductSerializer(serializers.ModelSerializer):
    class Meta:
        model = Product
        fields = ("id", "name", "stock", "tags")

    def to_representation(self, product):
        record = super().to_representation(product)
        if knob("release") >= 1:
            record["weight"] = product.id / 4
        if knob("release") >= 2:
            record["title"] = record.pop("name")
        if knob("release") >= 3 and product.id > 20:
            record["stock"] = "plenty"
        return record


class TaxSerializer(serializers.ModelSerializer):
    class Meta:
        model = Tax
        fields = ("rate",)


class LineSerializer(serializers.ModelSerializer):
    taxes = TaxSerializer(many=True)

    class Meta:
        model = Line
        fields = ("id", "count", "taxes")


class OrderSerializer(serializers.ModelSerializer):
    lines = LineSerializer(many=True)

    class Meta:
        model = Order
        fields = ("id", "customer", "status", "version", "updated_at", "lines")


class EntrySerializer(serializers.ModelSerializer):
    class Meta:
        model = Entry
        fields = ("id", "name")


class Customers(generics.ListAPIView):
    queryset = Customer.objects.order_by("id")
    serializer_class = CustomerSerializer


class Products(generics.ListAPIView):
    queryset = Product.objects.order_by("id")
    serializer_class = ProductSerializer


class Orders(generics.ListAPIView):
    serializer_class = OrderSerializer

    def get_queryset(self):
        since = serializers.DateTimeField().run_validation(self.request.GET.get("updated_since", "2000-01-01T00:00"))
        return Order.objects.filter(updated_at__gte=since).prefetch_related("lines__taxes").order_by("id")


class Entries(generics.ListAPIView):
    serializer_class = EntrySerializer

    def get_queryset(self):
        return Entry.objects.filter(kind=self.kwargs["kind"], id__gt=self.request.GET.get("after", 0)).order_by("id")


class PagingInHeaders(pagination.CursorPagination):
    ordering = "id"

    def get_paginated_response(self, data):
        cursor = parse_qs(urlsplit(self.get_next_link() or "").query).get("cursor", [""])[0]
        return Response(data, headers={"X-Total-Count": Customer.objects.count(), "X-Next-Cursor": cursor})


class CustomersByHeaders(Customers):
    pagination_class = PagingInHeaders


class CustomersBySession(Customers):
    authentication_classes = (authentication.SessionAuthentication,)


def log_in(request):
    user = authenticate(request, username=request.POST["user"], password=request.POST["password"])
    if user:
        login(request, user)
    return HttpResponse(status=204 if user else 400)
