"""`make demo`: clickmask and a local Label Studio, with a sample project. Its data stays in .demo/."""

import secrets
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import httpx
import typer

from clickmask.processes import interrupt_on_termination
from scripts import services

# Photographs that scikit-image ships, all CC0 or in the public domain.
SAMPLES = ("coffee.png", "chelsea.png", "astronaut.png", "rocket.jpg", "coins.png")
LABELS = ("Object", "Animal", "Person")


def main(folder: Annotated[Path, typer.Option()] = services.ROOT / ".demo") -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    password, token = _secret(folder / "password", 6), _secret(folder / "token", 20)
    backend_port = services.free_port(9090)
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        print("Starting Label Studio and clickmask. The first start takes a minute or two.", flush=True)
        url = running.enter_context(services.label_studio(folder.absolute(), services.free_port(8080), password, token))
        backend_url = f"http://127.0.0.1:{backend_port}"
        settings = {"LABEL_STUDIO_URL": url, "LABEL_STUDIO_API_KEY": token, "CLICKMASK_URL": backend_url}
        up = running.enter_context(services.clickmask("up", "--port", str(backend_port), settings=settings))
        services.wait_until(lambda: services.is_ready(services.create_api_client(backend_url)), up)

        api = services.create_api_client(url, token)
        project = _sample_project(api, services.clean_env(settings), folder)
        print(
            f"\nOpen {url}/projects/{project}/data?labeling=1\n"
            f"and log in as {services.USER} with the password {password}\n\n"
            "1. Close the instructions, and switch on Auto-Annotation in the bottom bar.\n"
            "2. Click a label under the image, and press K for the point tool. The tool stays selected.\n"
            "3. Click an object, and accept its mask with the tick in the bottom bar.\n"
            f"4. Submit. On each of the {len(SAMPLES)} images, pick a label and repeat from step 3.\n\n"
            f"The guide is docs/labeling.md, and the status page is {backend_url}\n"
            "Ctrl-C stops everything.",
            flush=True,
        )
        up.process.wait()


def _sample_project(api: httpx.Client, env: dict[str, str], folder: Path) -> int:
    def oldest() -> dict[str, int] | None:
        return next(iter(api.get("/api/projects/", params={"ordering": "id"}).json()["results"]), None)

    new = ["--title", "clickmask demo", *(f"--label={label}" for label in LABELS)]
    arguments = [str(project["id"])] if (project := oldest()) else new
    subprocess.run([sys.executable, "-m", "clickmask", "connect", *arguments], env=env, cwd=folder, check=True)
    project = oldest()
    assert project
    for name in () if project["task_number"] else SAMPLES:
        upload = {"file": (name, (files("skimage") / "data" / name).read_bytes())}
        api.post(f"/api/projects/{project['id']}/import", files=upload).raise_for_status()
    return project["id"]


def _secret(file: Path, length: int) -> str:
    if not file.exists():
        file.write_text(secrets.token_hex(length))
    return file.read_text()


if __name__ == "__main__":
    typer.run(main)
