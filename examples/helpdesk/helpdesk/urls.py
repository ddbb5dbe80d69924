from django.contrib import admin
from django.urls import path
from tickets import views

urlpatterns = [
    path("", views.home_view, name="home"),
    path("tickets/<int:number>/", views.chat_view, name="chat"),
    path("tickets/<int:number>/messages/", views.transcript_view, name="transcript"),
    path("tickets/<int:number>/send/", views.send_view, name="send"),
    path("tickets/<int:number>/again/", views.regenerate_view, name="again"),
    path("admin/", admin.site.urls),
]
