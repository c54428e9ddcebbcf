from django.urls import path
from oauth2_provider.views import TokenView
from rest_framework_simplejwt.views import TokenObtainPairView
from strawberry.django.views import GraphQLView

from shop import api, graph

urlpatterns = [
    path("api/token/", TokenObtainPairView.as_view()),
    path("api/customers/", api.Customers.as_view()),
    path("api/products/", api.Products.as_view()),
    path("api/orders/", api.Orders.as_view()),
    path("api/by-headers/", api.CustomersByHeaders.as_view()),
    path("api/by-session/", api.CustomersBySession.as_view()),
    path("api/login/", api.log_in),
    path("api/<kind>/", api.Entries.as_view()),
    path("o/token/", TokenView.as_view()),
    path("graphql", GraphQLView.as_view(schema=graph.schema)),
]
