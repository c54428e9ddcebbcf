"""A shop's API, made of Django REST framework and Strawberry as their manuals have it."""
