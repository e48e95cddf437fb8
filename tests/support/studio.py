"""A real Label Studio, through its API."""

import re
from dataclasses import dataclass

import httpx

PASSWORD, TOKEN = "a-test-password", "0123456789abcdef0123456789abcdef01234567"


@dataclass
class Studio:
    url: str

    def __post_init__(self):
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Token {TOKEN}"}, timeout=100)

    def call(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create_project(self, config=None, **fields):
        fields |= {"label_config": config} if config else {}
        return self.call("POST", "/api/projects/", json={"title": "A project", **fields})["id"]

    def upload(self, project, content, name="image.png"):
        """Returns the new task."""
        self.call("POST", f"/api/projects/{project}/import", files={"file": (name, content)})
        return max(self.tasks(project), key=lambda task: task["id"])

    def tasks(self, project):
        return self.call("GET", "/api/tasks/", params={"project": project, "resolve_uri": "false"})["tasks"]

    def export(self, project, kind="JSON"):
        response = self.http.get(f"/api/projects/{project}/export", params={"exportType": kind})
        assert response.is_success, response.text
        return response


def connect(deployment, *arguments):
    """Runs `clickmask connect`, and returns the project's number."""
    done = deployment.run("connect", *arguments)
    assert done.returncode == 0, done.stderr
    return int(re.search(r"Connected project (\d+)", done.stdout)[1])
