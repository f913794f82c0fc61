"""The project's routes."""

from django.urls import path

from . import views

urlpatterns = [
    path("", views.this_year),
    path("years/<int:year>/", views.show_year, name="year"),
]
