from django.urls import re_path

from muniment.gateway.views import gateway_view

urlpatterns = [
    re_path(r"^(?P<upstream>[^/]+)(?P<path>/.*)$", gateway_view, name="muniment-gateway"),
]
