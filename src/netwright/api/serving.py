"""`serve`: a model behind HTTP."""

import ipaddress
import socket
from collections.abc import Callable

from netwright.api.models import loaded
from netwright.core.errors import InputError, optional
from netwright.core.files import MB
from netwright.core.options import PathLike
from netwright.runtime.model import Model

_MOST_CONNECTIONS = 256  # more are answered with 503, which bounds the memory that uploads can take


def serve(
    model: Model | PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_megabytes: float = 32,
    ready: Callable[[str], None] = lambda address: None,
) -> None:
    """Answers requests until it is interrupted. `ready` is told the address; port 0 takes any that is free."""
    uvicorn, server = optional("uvicorn", "serve"), optional("netwright.runtime.server", "serve")
    if not max_megabytes > 0:
        raise InputError(f"--max-megabytes should be above 0, not {max_megabytes}.")
    served = loaded(model)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (bound, port), name = listener.getsockname()[:2], f"[{host}]" if ":" in host else host
        hosts = ["localhost", name, bound] if ipaddress.ip_address(bound).is_loopback else None
        app = server.create_app(served, most_bytes=round(max_megabytes * MB), hosts=hosts)
        ready(f"http://{name}:{port}")
        options = {"log_level": "warning", "access_log": False, "limit_concurrency": _MOST_CONNECTIONS}
        uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=5, **options)).run([listener])
