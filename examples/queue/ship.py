"""Answers each order. One without a number fails, and so ends up in the error topic."""

from flask import request


def main() -> tuple[str, int]:
    order = request.get_data(as_text=True)
    if not order.isdigit():
        return "not an order number", 400
    return f"shipped {order}", 200
