"""Imports the parts of Django that most projects load through their settings, and that need no settings."""

import importlib

for _name in (
    "django.contrib.admin",
    "django.contrib.messages.middleware",
    "django.contrib.sessions.middleware",
    "django.contrib.staticfiles.apps",
    "django.db.migrations",
    "django.db.models",
    "django.forms",
    "django.middleware.clickjacking",
    "django.middleware.common",
    "django.middleware.csrf",
    "django.middleware.security",
    "django.shortcuts",
    "django.template.backends.django",
    "django.views.generic",
):
    importlib.import_module(_name)
