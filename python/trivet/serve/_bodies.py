"""Receiving and sending bodies within limits of size, memory and time."""

import asyncio
import contextlib
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from trivet import Error
from trivet.serve._protocol import Refusal

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_SMALL_BODY = 1 << 16


@dataclass(frozen=True)
class Limits:
    """What a server holds its clients to."""

    max_body: int = 64 << 20  # Bytes of one request, also once it is decompressed
    max_queue: int = 256  # Requests to one model that are under way
    max_buffered: int = 512 << 20  # Bytes of all the requests that are under way
    timeout: float = 60  # Seconds to send a request's body, or to take a response

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float) or not value > 0:
                raise Error(f"{field.name} must be a number above 0, not {value!r}")


class Budget:
    """Counts the bytes that requests hold."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.held = 0

    @contextlib.contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that raises one request's share to so many bytes. A request that is alone always fits."""
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            if size <= own:
                return
            if self.held > own and self.held - own + size > self._most:
                raise Refusal(503, f"the server's {self._most} bytes for requests are in use: try again later")
            self.held += size - own
            own = size

        try:
            yield hold
        finally:
            self.held -= own


def length_header(request: Request, name: str) -> int | None:
    text = request.headers.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(400, f"{name} must be a number of bytes, not {text[:40]!r}")
    return None if text is None else int(text)


async def receive_body(request: Request, limits: Limits, hold: Callable[[int], None]) -> bytearray:
    """Decompressed."""
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", *_WINDOW_BITS):
        raise Refusal(415, f"the Content-Encoding is {encoding[:40]!r}, but must be gzip, deflate or none")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding]) if encoding in _WINDOW_BITS else None
    body = bytearray()

    def check(size: int) -> None:
        if size > limits.max_body:
            raise Refusal(413, f"the body is larger than the server's limit of {limits.max_body} bytes")
        hold(size)

    async def receive() -> None:
        received = 0
        async for chunk in request.stream():
            received += len(chunk)
            room = int(min(limits.max_body + 1 - len(body), sys.maxsize))
            body.extend(inflater.decompress(chunk, room) if inflater else chunk)
            check(max(received, len(body)))

    check(length_header(request, "Content-Length") or 0)
    try:
        await asyncio.wait_for(receive(), limits.timeout)
    except asyncio.TimeoutError:
        raise Refusal(408, f"the body did not arrive within {limits.timeout:g} s") from None
    except zlib.error as error:
        raise Refusal(400, f"the body is not {encoding} data: {error}") from None
    if inflater and (not inflater.eof or inflater.unused_data):
        raise Refusal(400, f"the body is not one whole {encoding} stream")
    return body


async def send_response(response: Response, send: Send, limits: Limits) -> None:
    """Returns only when the client has taken most of it, so that clients who do not read cannot fill the memory."""
    is_large = len(response.body) > _SMALL_BODY
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": is_large})
    if is_large:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(send({"type": "http.response.body"}), limits.timeout)
