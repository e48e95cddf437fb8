"""Label Studio's editor in a browser, used with mouse and keys alone. Scripts only read its state."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from scripts.services import USER
from tests.support.studio import PASSWORD

_LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_TO_SCREEN = """([x, y]) => {
    const image = window.Htx.annotationStore.selected.objects.find(object => object.type === "image");
    const frame = image.stageRef.container().getBoundingClientRect();
    const at = image.stageRef.getAbsoluteTransform().point({
        x: x / image.naturalWidth * image.stageWidth, y: y / image.naturalHeight * image.stageHeight});
    return [frame.left + at.x, frame.top + at.y];
}"""
_IS_CLICKABLE = "element => getComputedStyle(element).pointerEvents != 'none'"
_IS_REGION_DRAWN = """([x, y]) => {
    const stage = window.Htx.annotationStore.selected.objects.find(object => object.type === "image").stageRef;
    const frame = stage.container().getBoundingClientRect();
    return Boolean(stage.getIntersection({x: x - frame.left, y: y - frame.top}));
}"""


@contextmanager
def chromium():
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    program = os.environ.get("CHROMIUM") or next(filter(None, found))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY)
        yield browser
        browser.close()


class Editor:
    def __init__(self, browser, url, user=USER, password=PASSWORD):
        self.page = browser.new_context(base_url=url, viewport={"width": 1280, "height": 800}).new_page()
        self.page.set_default_timeout(40_000)
        self.page.route("**/heidi-tips*", lambda route: route.abort())
        self.page.goto("/user/login/")
        self.page.fill("#email", user)
        self.page.fill("#password", password)
        self.page.click("button[type=submit]")
        self.page.wait_for_url(lambda url: "/login" not in url, wait_until="commit")

    def open_project(self, project):
        """A link to a task shows no predictions if it is the browser's first visit to the project."""
        self.page.goto(f"/projects/{project}/data")
        self.page.locator(".lsf-table-row").first.wait_for()

    def open(self, project, task, auto_accept=False):
        """Without a task, the label stream."""
        self.page.goto(f"/projects/{project}/data?{f'task={task}' if task else 'labeling=1'}")
        self._prepare_page(has_instructions=not task)
        self._set_toggle("Auto-Annotation", True)
        self._set_toggle("Auto-Accept Suggestions", auto_accept)
        self._auto_accept = auto_accept

    def reload(self):
        self.page.reload()
        self._prepare_page(has_instructions="labeling=1" in self.page.url)

    def wait_for_task(self, task):
        self.page.wait_for_function("task => window.Htx?.task?.id == task && !Htx.isLoading", arg=task)
        self._wait_for_image()

    def keep_label_selected(self):
        self.page.get_by_role("button", name="Settings").click()
        self.page.get_by_text("Keep label selected after creating a region").click()
        self.page.locator(".ant-modal-close, [aria-label='Close modal']").last.click()

    def pick(self, tool, label):
        """As the instructions say. `tool` is key-point or rectangle."""
        self.pick_label(label)
        self.press({"key-point": "k", "rectangle": "r"}[tool])

    def pick_from_toolbar(self, tool, label, control):
        """For prompt controls with their own labels. `control` counts the visible tags that show `label`."""
        self.page.hover(".lsf-tool_smart:not([aria-label])")
        self.page.locator(f".lsf-tool_smart[aria-label={tool}-tool]").click()
        self.pick_label(label, control)

    def pick_label(self, label, control=0):
        choice = self.page.locator(".lsf-label:visible", has_text=label).nth(control)
        if "lsf-label_selected" not in choice.get_attribute("class"):
            choice.click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def wait_for_regions(self, count):
        self.page.wait_for_function("count => Htx.annotationStore.selected.regions.length == count", arg=count)

    def select_region(self, x, y):
        self.page.wait_for_function(_IS_REGION_DRAWN, arg=self._to_screen(x, y))
        self.click_without_waiting(x, y)
        self.page.wait_for_function("Htx.annotationStore.selected.hasSelection")
        self.page.locator(".lsf-label_selected:visible").first.wait_for()

    def list_region_labels(self):
        """Return the text of each row in the list of regions."""
        return [text.strip() for text in self.page.locator(".lsf-outliner-item__title").all_inner_texts()]

    def click(self, x, y, *keys):
        """Returns the entries that came back."""
        with self.expect_answer() as answer:
            self.click_without_waiting(x, y, *keys)
        return answer

    def click_without_waiting(self, x, y, *keys):
        with self._holding(keys):
            self.page.mouse.click(*self._to_screen(x, y))

    def click_in_succession(self, *points):
        """Click all `points` without waiting for a response in between."""
        positions = [self._to_screen(*point) for point in points]
        with self.expect_answer(lambda body: len({it["id"] for it in body["context"]["result"]}) == len(points)):
            for position in positions:
                self.page.mouse.click(*position)

    def drag_box(self, left, top, right, bottom):
        with self.expect_answer() as answer:
            self.drag((left, top), (right, bottom))
        return answer

    def drag(self, start, *path):
        self.page.mouse.move(*self._to_screen(*start))
        self.page.mouse.down()
        for corner in path:
            self.page.mouse.move(*self._to_screen(*corner), steps=4)
        self.page.mouse.up()

    def accept(self):
        if not self._auto_accept:
            self.page.get_by_test_id("bottombar-accept-suggestions-button").click()

    def reject(self):
        self.page.get_by_test_id("bottombar-reject-suggestions-button").click()

    def accept_on_canvas(self, mask):
        """Click the tick that is painted under the suggestion for `mask`."""
        x, y = self._to_screen(mask.window.centre[0], mask.window.bottom)
        self.page.wait_for_function("[...Htx.annotationStore.selected.suggestions.values()][0].bboxCoordsCanvas")
        self.page.mouse.click(x + 16, y + 26, delay=100)
        self.page.wait_for_function("!Htx.annotationStore.selected.suggestions.size")

    def wait_for_draft(self):
        return self.page.expect_response("**/drafts**")

    def submit(self, key=None):
        with self.page.expect_response(lambda it: "/annotations" in it.url and it.request.method == "POST") as sent:
            if key:
                self.press(key)
            else:
                self.page.get_by_test_id("bottombar-submit-button").click()
        assert sent.value.ok
        return sent.value.json()["result"]

    def get_submit_hint(self):
        """Return why the Submit button is disabled, or None if it is not."""
        if self.page.get_by_test_id("bottombar-submit-button").evaluate(_IS_CLICKABLE):
            return None
        self.page.get_by_test_id("bottombar-submit-button").hover(force=True)
        return self.page.evaluate("getComputedStyle(document.body, '::after').content")

    def submit_expecting_warning(self):
        """Press the hotkey, return the text of the dialog that stops the submit, and close it."""
        self.press("Control+Enter")
        text = (dialog := self.page.locator(".ant-modal-confirm")).inner_text()
        dialog.get_by_role("button", name="OK").click()
        dialog.wait_for(state="hidden")
        return text

    def start_training(self, project):
        self.page.goto(f"/projects/{project}/settings/ml")
        self.page.locator(".lsf-backend-card button").first.click()
        self.page.get_by_text("Start Training", exact=True).click()
        with self.page.expect_response("**/train*"):
            self.page.get_by_role("button", name="Start training").click()

    def _to_screen(self, x, y):
        return self.page.evaluate(_TO_SCREEN, [x, y])

    @contextmanager
    def _holding(self, keys):
        for key in keys:
            self.page.keyboard.down(key)
        yield
        for key in keys:
            self.page.keyboard.up(key)

    @contextmanager
    def expect_answer(self, matches_request=lambda _: True):
        entries = []
        with self.page.expect_response(
            lambda it: "/interactive-annotating" in it.url and matches_request(it.request.post_data_json)
        ) as answer:
            yield entries
        body = answer.value.json()
        assert "errors" not in body, body
        entries += body["data"]["result"]
        self.page.wait_for_function("!window.Htx.awaitingSuggestions")

    def _prepare_page(self, has_instructions):
        self._wait_for_image()
        if has_instructions:
            self.page.locator(".lsf-modal-ls_visible").wait_for()
            self.press("Escape")
            self.page.locator(".lsf-modal-ls_visible").wait_for(state="hidden")
        self.press("Shift+1")

    def _wait_for_image(self):
        self.page.wait_for_selector(".konvajs-content canvas")
        self.page.wait_for_function("window.Htx.annotationStore.selected.objects.every(it => it.isReady)")

    def _set_toggle(self, name, is_on):
        toggle = self.page.locator("label", has_text=name)
        if toggle.locator("input").is_checked() != is_on:
            toggle.click()
            self.page.get_by_text("Regions", exact=True).first.click()  # Hotkeys are off while an input has the focus.
