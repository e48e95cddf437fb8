"""A backend process."""

from types import FrameType

import uvicorn

from clickmask.models.runtime import tune_process
from clickmask.settings import Settings
from clickmask_backend.app import create_app
from clickmask_backend.service import Service


def run_backend(settings: Settings, host: str, port: int) -> None:
    tune_process()
    service = Service(settings)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            service.stopping.set()  # Clicks that are waiting get their 503 now.
            super().handle_exit(sig, frame)

    app = create_app(settings, service)
    server = Server(uvicorn.Config(app, host, port, log_config=None, access_log=False, timeout_keep_alive=600))
    service.loader.start(on_fatal=lambda: setattr(server, "should_exit", True))
    server.run()
    if service.loader.fatal:
        raise service.loader.fatal
