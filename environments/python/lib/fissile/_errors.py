"""What a request to the platform raises."""

from __future__ import annotations


class Error(Exception):
    """The platform has refused a request, or has not answered it.

    `status` is the HTTP status. It is 0 if there was no answer, and then `code` is `unreachable` if nothing was
    sent, or `no_response` if the request may have taken effect.
    """

    def __init__(self, cause: str, status: int = 0, code: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.status = status
        self.code = code


class VersionConflict(Error):
    """A key doesn't have the version that a write expected."""
