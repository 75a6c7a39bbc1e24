"""Retake the README's screenshots from a synthetic demo. Run by `make screenshots`; needs Chromium on PATH."""

import io
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, sync_playwright

IMAGES = Path(__file__).parent / "images"
COMMAND = [sys.executable, "-m", "cityflow_dq"]
BLOCKED_DAY, SHOWN_DAYS = "2024-05-22", "[2024-05-11...2024-05-31]"
MAX_BYTES = 300_000
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# The report's commands name the home, which here lies in a temporary folder.
SHORTEN_PATHS = """folder => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(folder, "");
}"""


def asset_graph(page: Page) -> None:
    page.set_viewport_size({"width": 1200, "height": 870})
    page.goto("/locations/cityflow_dq.definitions/asset-groups/yellow")
    page.get_by_role("button", name="Hide navigation").click()
    page.reload()  # so that the graph is fitted to the wider space
    page.get_by_text("(1 failed)").nth(1).wait_for()
    page.get_by_text("3 / 3 Passed").wait_for()


def blocked_check(page: Page) -> None:
    page.set_viewport_size({"width": 1280, "height": 1040})
    page.goto("/assets/clean_trips?view=checks&checkDetail=min_pass_rate")
    page.get_by_role("tab", name="Execution history").wait_for()
    page.get_by_role("tab", name="Partitions").last.click()
    days = page.get_by_role("textbox").nth(1)
    days.fill(SHOWN_DAYS)
    days.press("Enter")
    page.get_by_text(BLOCKED_DAY).first.click()
    page.get_by_text("Show Markdown").first.wait_for()


def health_report(page: Page) -> None:
    page.set_viewport_size({"width": 1420, "height": 1130})
    page.goto("/assets/clean_trips")
    page.get_by_role("link", name="Open the health report").click()
    page.get_by_role("heading", name="Calendar").wait_for()


@contextmanager
def demo_ui(home: Path) -> Iterator[str]:
    subprocess.run([*COMMAND, "demo", "--home", home], check=True, stdout=subprocess.DEVNULL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*COMMAND, "ui", "--home", home, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            if not any("Ctrl-C" in line for line in ui.stdout):
                sys.exit("The UI did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            ui.terminate()


def save(page: Page, path: Path, home: Path) -> None:
    page.mouse.move(0, 0)
    page.wait_for_timeout(2000)  # for animations to end
    page.evaluate(SHORTEN_PATHS, f"{home.parent}/")
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.save(path, optimize=True)
    if path.stat().st_size > MAX_BYTES:
        picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"{path.name}: {path.stat().st_size // 1000} KB")


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("There is no chromium on PATH. Install it, and run this again.")
    IMAGES.mkdir(exist_ok=True)
    with (
        TemporaryDirectory() as folder,
        demo_ui(home := Path(folder, "cityflow_demo").resolve()) as url,
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(base_url=url, device_scale_factor=1.5, color_scheme="light")
        page.set_default_timeout(90_000)
        for scene in (asset_graph, blocked_check, health_report):
            scene(page)
            save(page, IMAGES / f"{scene.__name__.replace('_', '-')}.png", home)


if __name__ == "__main__":
    main()
