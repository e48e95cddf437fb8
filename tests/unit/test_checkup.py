"""`doctor` against a mock Label Studio."""

from urllib.parse import parse_qsl, urlsplit

from clickmask.cli.checkup import Checkup
from scripts import services


def test_doctor_checks_all_of_208_projects(site, monkeypatch):
    project_ids = range(1, 209)

    def list_projects(request):
        query = dict(parse_qsl(urlsplit(request.path).query))
        page_size = min(int(query["page_size"]), 100)
        start = (int(query.get("page", 1)) - 1) * page_size
        results = [{"id": project_id} for project_id in project_ids[start : start + page_size]]
        return 200, {"results": results, "next": "more" if start + page_size < len(project_ids) else None}, {}

    site.serve("/api/projects/", list_projects)
    site.serve("/api/current-user/whoami", b'{"email": "a@example.com"}')
    site.serve("/api/webhooks/", b"[]")
    site.serve("/api/ml/", b'[{"title": "clickmask"}]')
    monkeypatch.setenv("LABEL_STUDIO_URL", site.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "token")
    monkeypatch.setenv("CLICKMASK_URL", f"http://127.0.0.1:{services.free_port()}")

    checks = [finding.check for finding in Checkup().run(None) if finding.check.startswith("Project ")]
    assert checks == [f"Project {project_id}, labeling config" for project_id in project_ids]
