"""What the application cannot do through ASGI."""

import asyncio
from typing import Any

from uvicorn.protocols.http.auto import AutoHTTPProtocol


def impatient_protocol(timeout: float) -> type[asyncio.Protocol]:
    """Drops a client that does not take its response. Uvicorn would keep both for ever, and never finish stopping."""

    class Impatient(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
        _give_up: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            transport.set_write_buffer_limits(0)  # So that writing is paused for as long as any byte is unsent

        def pause_writing(self) -> None:
            super().pause_writing()
            self._give_up = asyncio.get_running_loop().call_later(timeout, self.transport.abort)

        def resume_writing(self) -> None:
            self._keep()
            super().resume_writing()

        def connection_lost(self, error: Exception | None) -> None:
            self._keep()
            super().connection_lost(error)

        def _keep(self) -> None:
            if self._give_up:
                self._give_up.cancel()

    return Impatient
