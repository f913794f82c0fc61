"""Says which years are leap years."""

import calendar

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone


def this_year(request: HttpRequest) -> HttpResponse:
    return redirect("year", timezone.now().year)


def show_year(request: HttpRequest, year: int) -> HttpResponse:
    return render(request, "year.html", {"year": year, "is_leap": calendar.isleap(year), "next_year": year + 1})
