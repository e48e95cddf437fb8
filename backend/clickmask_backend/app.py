"""The routes that Label Studio calls."""

import anyio
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from redis import RedisError
from starlette.exceptions import HTTPException as AnyHttpException

from clickmask.errors import ClickmaskError, InputError
from clickmask.labelstudio.messages import PredictRequest, SetupRequest, WebhookRequest
from clickmask.labelstudio.projects import WEBHOOK_HEADER
from clickmask.settings import Settings
from clickmask_backend.access import WRONG_CREDENTIALS, is_authenticated, is_signed_event
from clickmask_backend.routes import bulk, models, runs, status
from clickmask_backend.service import Service
from clickmask_backend.wire import error_response, json_response, read_message

_MAX_CLICKS_IN_PROGRESS = 512  # Each has a thread, and most of those sleep until a worker is done.


def create_app(settings: Settings, service: Service) -> FastAPI:
    app = FastAPI(title="clickmask", openapi_url=None)
    app.state.service = service
    clicks = anyio.CapacityLimiter(_MAX_CLICKS_IN_PROGRESS)

    async def authenticate(request: Request) -> None:
        if not is_authenticated(request.headers.get("authorization", ""), settings.basic_auth):
            raise HTTPException(401, WRONG_CREDENTIALS, {"WWW-Authenticate": 'Basic realm="clickmask"'})

    private = APIRouter(dependencies=[Depends(authenticate)])

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "UP"})

    @private.post("/setup")
    async def setup(request: Request) -> Response:
        # The request's hostname and token are not ours to trust, and /predict repeats the config.
        project = (await read_message(request, SetupRequest)).project
        return json_response({"model_version": await anyio.to_thread.run_sync(service.model_version, project)})

    @private.get("/versions")
    async def versions() -> Response:
        return json_response({"versions": [service.loader.name]})

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        try:
            await authenticate(request)
            message = await read_message(request, PredictRequest)
        except (HTTPException, InputError) as error:  # The labeler will not see this either.
            await anyio.to_thread.run_sync(
                service.report, "", f"A request was refused. {getattr(error, 'detail', error)}"
            )
            raise
        results = await anyio.to_thread.run_sync(service.predict, message, limiter=clicks)
        return json_response({"results": results})

    @app.post("/webhook")
    async def webhook(request: Request, afterwards: BackgroundTasks) -> Response:
        # Events come without credentials, so the project's token stands in for them.
        if not (token := request.headers.get(WEBHOOK_HEADER)):
            await authenticate(request)
        message = await read_message(request, WebhookRequest)
        if not is_signed_event(message, token or "", settings):
            await authenticate(request)
        if message.action == "START_TRAINING" and not message.project:
            raise InputError("START_TRAINING needs a project.")
        afterwards.add_task(service.handle_webhook, message)  # A labeler's submit waits for this answer.
        return json_response({"status": "accepted"})

    for routes in (status, bulk, runs, models):
        private.include_router(routes.router)
    app.include_router(private)
    for kind in (ClickmaskError, AnyHttpException, RequestValidationError, RedisError):
        app.add_exception_handler(kind, error_response)
    return app
