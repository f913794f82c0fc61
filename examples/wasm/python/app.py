"""A wasi:http component. It echoes a request's body, or relays the page that `?url=` names."""

from collections.abc import Iterable, Iterator
from urllib.parse import parse_qs, urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types

# The most that one blocking write takes.
WRITE_BYTES = 4096


class IncomingHandler:
    def handle(self, request: types.IncomingRequest, response_out: types.ResponseOutparam) -> None:
        target = request.path_with_query() or "/"
        print(f"serving {request.authority()}{target}", flush=True)
        url = parse_qs(urlsplit(target).query).get("url")
        if not url:
            respond(response_out, 200, read(request.consume()))
            return
        try:
            page = fetch(url[0])
        except Err as error:
            respond(response_out, 502, [type(error.value).__name__.encode()])
            return
        respond(response_out, page.status(), read(page.consume()))


def fetch(url: str) -> types.IncomingResponse:
    parts = urlsplit(url)
    request = types.OutgoingRequest(types.Fields())
    request.set_scheme(types.Scheme_Http() if parts.scheme == "http" else types.Scheme_Https())
    request.set_authority(parts.netloc)
    request.set_path_with_query(f"{parts.path or '/'}?{parts.query}".rstrip("?"))
    pending = outgoing_handler.handle(request, None)
    with pending.subscribe() as ready:
        ready.block()
    outcome = pending.get().value
    if isinstance(outcome, Err):
        raise outcome
    return outcome.value


def read(body: types.IncomingBody) -> Iterator[bytes]:
    with body, body.stream() as stream:
        while True:
            try:
                yield stream.blocking_read(WRITE_BYTES)
            except Err as error:
                if isinstance(error.value, streams.StreamError_Closed):
                    return
                raise


def respond(response_out: types.ResponseOutparam, status: int, chunks: Iterable[bytes]) -> None:
    response = types.OutgoingResponse(types.Fields.from_list([("content-type", b"text/plain")]))
    response.set_status_code(status)
    body = response.body()
    types.ResponseOutparam.set(response_out, Ok(response))
    with body.write() as stream:
        for chunk in chunks:
            stream.blocking_write_and_flush(chunk)
    types.OutgoingBody.finish(body, None)
