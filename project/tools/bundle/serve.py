"""Serve the model in this folder: POST /predict with an image as the body, and GET /health."""

import argparse
import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from project.tools.bundle.model import Model
from project.tools.bundle.pixels import MAX_PIXELS, TooLargeError, UnknownFormatError, UnreadableError

MAX_BYTES, MAX_SERVED_PIXELS = 32_000_000, 64_000_000
MAX_REQUESTS = 64  # whose bodies are held at once
UPLOAD_SECONDS = 60.0
STATUS = {TooLargeError: 413, UnknownFormatError: 415, UnreadableError: 422}


class EarlyRefusal(JSONResponse):
    """Answers at once, and then discards the rest of the body. A client that is cut off sees no answer."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__({"detail": reason}, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(UPLOAD_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def create_app(
    model: Model, max_bytes: int = MAX_BYTES, max_pixels: int = MAX_SERVED_PIXELS, workers: int = 2
) -> FastAPI:
    """Memory is bounded: only so many bodies are held, and only `workers` images are decoded at once."""
    app = FastAPI(openapi_url=None)
    pool, places = ThreadPoolExecutor(workers), asyncio.Semaphore(MAX_REQUESTS)
    too_long = f"The body is larger than the limit of {max_bytes:,} bytes."

    def answer(body: io.BytesIO, top_k: int, unknown: bool) -> Response:
        try:
            with body:
                row = model(body, top_k, unknown, min(max_pixels, MAX_PIXELS))
        except UnreadableError as error:
            return JSONResponse({"detail": f"The image cannot be read: {error}."}, STATUS[type(error)])
        if not isinstance(mask := row.get("mask"), Image.Image):
            return JSONResponse(row)
        mask.save(png := io.BytesIO(), "PNG")
        return Response(png.getvalue(), media_type="image/png")

    @app.exception_handler(RequestValidationError)
    async def wrong_type(_: Request, error: RequestValidationError) -> Response:
        return EarlyRefusal(422, " ".join(f"{one['loc'][-1]}: {one['msg']}." for one in error.errors()))

    @app.exception_handler(HTTPException)
    async def wrong_address(_: Request, error: HTTPException) -> Response:
        return EarlyRefusal(error.status_code, f"{error.detail}. Use POST /predict or GET /health.")

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.post("/predict")
    async def predict(request: Request, top_k: int = 1, unknown: bool = False) -> Response:
        try:
            model.check_options(top_k, unknown)
        except ValueError as error:
            return EarlyRefusal(400, str(error))
        if request.headers.get("content-type", "").startswith("multipart/"):
            return EarlyRefusal(
                415, "Send the image itself as the body, as with curl --data-binary @photo.jpg."
            )
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return EarlyRefusal(413, too_long)
        if places.locked():
            return EarlyRefusal(503, f"{MAX_REQUESTS} requests are waiting already. Try again shortly.")
        async with places:
            body, has_more = io.BytesIO(), True
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    while has_more and body.tell() <= max_bytes:  # a body in chunks declares no length
                        if (message := await request.receive())["type"] == "http.disconnect":
                            return Response(status_code=400)  # nobody is left to read it
                        body.write(message.get("body", b""))
                        has_more = message.get("more_body", False)
            except TimeoutError:
                return JSONResponse({"detail": f"The body took more than {UPLOAD_SECONDS:g} seconds."}, 408)
            if body.tell() > max_bytes:
                return EarlyRefusal(413, too_long) if has_more else JSONResponse({"detail": too_long}, 413)
            if not body.tell():
                return JSONResponse({"detail": "The body is empty. Send an image as the body."}, 400)
            body.seek(0)
            return await asyncio.wrap_future(pool.submit(answer, body, top_k, unknown))

    return app


def positive(word: str) -> int:
    if int(word) < 1:
        raise ValueError(word)
    return int(word)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--host", default="127.0.0.1", help="the default is reached only from this machine")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    parser.add_argument("--max_bytes", type=positive, default=MAX_BYTES, help="of a request's body")
    parser.add_argument("--max_pixels", type=positive, default=MAX_SERVED_PIXELS, help="of an image")
    parser.add_argument("--workers", type=positive, default=2, help="images that are worked on at once")
    options = parser.parse_args()
    app = create_app(Model(), options.max_bytes, options.max_pixels, options.workers)
    uvicorn.run(app, host=options.host, port=options.port)


if __name__ == "__main__":
    main()
