"""Charges a card once, however often its step is called."""

from __future__ import annotations

from datetime import timedelta
from typing import Any
from uuid import uuid4

from fissile import VersionConflict, state
from flask import request


class CardDeclined(Exception):
    pass


def charge() -> tuple[dict[str, Any], int]:
    payment = request.get_json()
    # It is the same for every attempt of this step, and different for each other step.
    step_key = request.headers["X-Fission-Workflow-Step-Key"]
    try:
        return create_charge(payment["card"], payment["amount"], idempotency_key=step_key), 200
    except CardDeclined:
        # An error with a name is not retried, and a `catch` can take it. Any other exception is retried.
        return {"errorType": "CardDeclined", "cause": "the bank has declined the card"}, 402


def create_charge(card: str, amount: int, idempotency_key: str) -> dict[str, Any]:
    """Stands in for a payment provider, which answers a key that it knows with that key's first charge."""
    if card == "declined":
        raise CardDeclined
    new_charge = {"id": uuid4().hex, "amount": amount}
    try:
        state.set(idempotency_key, new_charge, if_version=0, ttl=timedelta(days=30))
    except VersionConflict:
        return dict(state.get(idempotency_key))
    if card == "flaky":
        raise ConnectionError("the card is charged, but the provider's answer is lost")
    return new_charge
