from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from muniment.console import navigation

admin.site.site_header = admin.site.site_title = "Muniment"
admin.site.site_url = None

navigation.add("Setup", "Users", "admin:auth_user_changelist", "auth.view_user", order=60)
navigation.add(
    "Setup", "Failed logins", "admin:axes_accessattempt_changelist", "axes.view_accessattempt", 70
)

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", admin.site.admin_view(navigation.redirect_to_first_page)),
    path("admin/", admin.site.urls),
    path("", include("muniment.urls")),
]
