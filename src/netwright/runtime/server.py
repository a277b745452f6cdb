"""A model behind HTTP."""

import asyncio
import base64
import io
import json
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Annotated, Any

import prometheus_client
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

import netwright
from netwright.core.errors import InputError
from netwright.core.files import MB
from netwright.core.images import UPLOAD, opened
from netwright.runtime.drawing import mask_image
from netwright.runtime.model import Model

MOST_PIXELS = 64_000_000
_UPLOAD_SECONDS, _PICTURE_SIDE = 60, 1600
_BODY = {"requestBody": {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is no usable image"},
    408: {"description": "The body came too slowly"},
    413: {"description": "The image has too many bytes or pixels"},
    415: {"description": "The body is a form"},
}
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src blob:; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
)
type _MinScore = Annotated[float | None, Query(ge=0, le=1, description="In place of a detector's own threshold.")]


def create_app(model: Model, *, most_bytes: int = 32 * MB, hosts: list[str] | None = None) -> FastAPI:
    """`hosts` are the names that it answers to. They keep other sites' pages from reading a server on loopback."""
    app = FastAPI(
        title="Netwright",
        version=netwright.__version__,
        docs_url=None,  # those pages load scripts from other hosts
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    if hosts:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    pool, registry = ThreadPoolExecutor(model.threads), prometheus_client.CollectorRegistry()
    buckets = [0.001 * 2**power for power in range(14)]
    seconds = prometheus_client.Histogram(
        "netwright_request_seconds", "From a request to its answer.", ["status"], registry=registry, buckets=buckets
    )
    prometheus_client.ProcessCollector(registry=registry)

    async def answer(request: Request, work: Callable[[bytes], bytes], kind: str) -> Response:
        start, status = time.perf_counter(), 500
        try:
            data = await _body(request, most_bytes)
            content, status = await asyncio.wrap_future(pool.submit(_checked, work, data)), 200
            return Response(content, media_type=kind)
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            seconds.labels(status).observe(time.perf_counter() - start)

    @app.post("/predict", openapi_extra=_BODY, responses=_REFUSALS)
    async def predict(request: Request, min_score: _MinScore = None, name: str = "") -> Response:
        """The body is an image file. The answer is a line of `predict --json`, with `name` as its `image`, and a
        segmenter's `mask` as a data URL."""

        def work(data: bytes) -> bytes:
            found, fields = model.predict_beside_others(data, min_score=min_score), {"image": name}
            if model.spec.labels == "masks":
                mask_image(found).save(stream := io.BytesIO(), "PNG", bits=8, compress_level=3)
                fields["mask"] = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
            return json.dumps(fields | found.to_dict()).encode()

        return await answer(request, work, "application/json")

    @app.post("/picture", openapi_extra=_BODY, responses=_REFUSALS, response_class=Response)
    async def picture(request: Request, min_score: _MinScore = None) -> Response:
        """The image as a JPEG file, with the result drawn on it."""

        def work(data: bytes) -> bytes:
            image = model.read(data)
            if model.spec.draw:
                image = model.spec.load("draw")(image, model.predict_beside_others(data, min_score=min_score))
            image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
            image.save(stream := io.BytesIO(), "JPEG", quality=92)
            return stream.getvalue()

        return await answer(request, work, "image/jpeg")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The model that is served."""
        names = {"model": model.path.resolve().name, "task": model.card.task, "runtime": model.runtime}
        return {"status": "ok", **names, "classes": model.classes}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counts and times of requests, and the process's memory, for Prometheus."""
        return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        text = resources.files(__package__).joinpath("server.html").read_text("utf-8")
        return HTMLResponse(text, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


async def _body(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"The limit for a request is {most / MB:g} MB.")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the image itself as the body, as curl --data-binary @FILE does, and not a form.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > most:
                    raise too_large
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"The body did not arrive within {_UPLOAD_SECONDS} seconds.") from None
    return bytes(data)


def _checked(work: Callable[[bytes], bytes], data: bytes) -> bytes:
    try:
        with opened(UPLOAD, data) as (image, _):
            pixels = math.prod(image.size)
        if pixels > MOST_PIXELS:
            raise HTTPException(413, f"The image has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}.")
        return work(data)
    except InputError as error:
        raise HTTPException(413 if "decompression bomb" in str(error) else 400, str(error)) from None
