from django.db import models


class Customer(models.Model):
    email = models.TextField()
    address = models.JSONField(null=True)


class Product(models.Model):
    name = models.TextField()
    stock = models.IntegerField()
    tags = models.JSONField()


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    status = models.TextField(default="paid")
    version = models.IntegerField(default=0)
    updated_at = models.DateTimeField()


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    count = models.IntegerField()


class Tax(models.Model):
    line = models.ForeignKey(Line, models.CASCADE, related_name="taxes")
    rate = models.FloatField()


class Entry(models.Model):
    """A record of one of the plain lists."""

    kind = models.TextField()
    name = models.TextField()


class Knob(models.Model):
    name = models.TextField(primary_key=True)
    value = models.IntegerField()


class Visit(models.Model):
    path = models.TextField()
    status = models.IntegerField()
