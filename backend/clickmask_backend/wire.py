"""Requests to messages, and answers and errors to responses."""

import logging

import orjson
from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from redis import RedisError
from starlette.exceptions import HTTPException as AnyHttpException
from starlette.requests import ClientDisconnect

from clickmask.errors import InputError
from clickmask.labelstudio.messages import parse_message
from clickmask.logs import redacted
from clickmask.settings import MEGABYTE
from clickmask.store.connection import explain

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 * MEGABYTE


async def read_message[Message: BaseModel](request: Request, kind: type[Message]) -> Message:
    # A web page can post other types to a loopback server without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    too_large = HTTPException(413, f"The request is larger than {MAX_REQUEST_BYTES // MEGABYTE} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise too_large
        return parse_message(orjson.loads(body), kind)
    except (orjson.JSONDecodeError, ClientDisconnect) as error:
        raise HTTPException(400, f"The request is not valid JSON: {error}") from None


async def error_response(request: Request, error: Exception) -> Response:
    error = explain(error) if isinstance(error, RedisError) else error
    if isinstance(error, RequestValidationError):
        error = InputError("The path or query has a value of the wrong kind.")
    if isinstance(error, AnyHttpException):
        response = json_response({"detail": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
    else:
        response = json_response({"detail": redacted(str(error))}, getattr(error, "status", 500))
    log.warning("%s %r: %s", request.method, request.url.path, error)
    return response


def json_response(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")
