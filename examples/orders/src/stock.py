"""Keeps each item's stock in one key, as {"available": 97, "reserved": {RUN: 3}}.

A step may be called again after a crash. Reservations go by the run's id, so a second call changes nothing.
"""

from __future__ import annotations

from typing import Any

from fissile import state
from flask import request

PRICES = {"tea": 4, "kettle": 60}
FIRST_STOCK = {"available": 100, "reserved": {}}

Json = dict[str, Any]


def reserve() -> tuple[Json, int]:
    order = request.get_json()
    run = request.headers["X-Fission-Workflow-Run"]
    if not is_valid(order):
        cause = f"an order needs a card, a whole quantity above 0, and an item, which is one of {list(PRICES)}"
        return {"errorType": "InvalidOrder", "cause": cause}, 400

    def take(stock: Json) -> Json:
        if run not in stock["reserved"] and order["quantity"] <= stock["available"]:
            stock["available"] -= order["quantity"]
            stock["reserved"][run] = order["quantity"]
        return stock

    stock = state.update(order["item"], take, FIRST_STOCK)
    if run not in stock["reserved"]:
        return {"errorType": "OutOfStock", "cause": {"available": stock["available"]}}, 409
    return {"total": order["quantity"] * PRICES[order["item"]]}, 200


def release() -> Json:
    def put_back(stock: Json) -> Json:
        stock["available"] += stock["reserved"].pop(request.headers["X-Fission-Workflow-Run"], 0)
        return stock

    state.update(request.get_json()["item"], put_back)
    return {"status": "released"}


def ship() -> Json:
    def hand_over(stock: Json) -> Json:
        stock["reserved"].pop(request.headers["X-Fission-Workflow-Run"], None)
        return stock

    state.update(request.get_json()["item"], hand_over)
    return {"status": "shipped"}


def is_valid(order: Any) -> bool:
    return (
        isinstance(order, dict)
        and isinstance(order.get("card"), str)
        and str(order.get("item")) in PRICES
        and type(order.get("quantity")) is int
        and order["quantity"] > 0
    )
