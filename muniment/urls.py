"""The API and the gateway. A host project mounts both with `include("muniment.urls")`."""

from django.urls import include, path

urlpatterns = [
    path("api/v1/", include("muniment.api.urls")),
    path("gateway/", include("muniment.gateway.urls")),
]
