"""Headless Chromium and Firefox, which resolve no host name, and a user's actions in them."""

import base64
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.wait import WebDriverWait

BROWSER_NAMES = "chromium", "firefox"
TIMEOUT_SECONDS = 60
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # These save the processor time of an emulated GPU, and of drawing the browser's own controls.
    "--force-prefers-reduced-motion",
    "--disable-gpu",
    "--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
)
# Resolves to the first truthy result of a function body. Polling through the driver would slow the page down.
WAIT_SCRIPT = """
const check = () => { %s };
return new Promise(function poll(resolve) { check() ? resolve(check()) : setTimeout(poll, 10, resolve); });
"""
# A drop event with a directory, as the File and Directory Entries API describes one.
SIMULATED_DROP_SCRIPT = """
const entry = ({ path, content, children }) => ({
  fullPath: path, isFile: !children, isDirectory: !!children,
  file: (callback) => callback(new File([Uint8Array.from(atob(content), (character) => character.charCodeAt(0))], "")),
  createReader: () => ({ readEntries: (callback) => callback(children.splice(0, 1).map(entry)) }),
});
const items = [{ kind: "file", webkitGetAsEntry: () => entry(arguments[0]), getAsFile: () => null }];
const event = Object.assign(new Event("drop", { bubbles: true }), { dataTransfer: { items } });
document.querySelector("#drop").dispatchEvent(event);
"""


def _find_executable(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    return path or pytest.skip(f"needs {' or '.join(names)} on PATH")


def _start_chromium(download_directory):
    options = webdriver.ChromeOptions()
    options.binary_location = _find_executable(os.environ.get("SAMESCALE_TEST_BROWSER", "chromium"), "google-chrome")
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    preferences = {"download.default_directory": str(download_directory), "download_bubble.partial_view_enabled": False}
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(_find_executable("chromedriver")))


def _start_firefox(download_directory):
    options = webdriver.FirefoxOptions()
    options.binary_location = _find_executable("firefox-esr", "firefox")
    options.add_argument("--headless")
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(download_directory),
        "network.dns.disabled": True,
        "browser.download.alwaysOpenPanel": False,
        "ui.prefersReducedMotion": 1,
        "dom.ipc.processPrelaunch.enabled": False,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_find_executable("geckodriver")))


def _build_file_entry(path, root):
    entry = {"path": f"/{path.relative_to(root).as_posix()}"}
    if path.is_dir():
        return entry | {"children": [_build_file_entry(child, root) for child in path.iterdir()]}
    return entry | {"content": base64.b64encode(path.read_bytes()).decode()}


class Browser:
    """User actions on the page."""

    def __init__(self, driver, download_directory):
        self.driver, self.download_directory = driver, download_directory

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def wait_until(self, condition):
        return WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.03, [WebDriverException]).until(lambda _: condition())

    def wait_for_script(self, script):
        """Return the first truthy result of the function body `script`, on this page or a later one."""
        return self.wait_until(lambda: self.driver.execute_script(WAIT_SCRIPT % script))

    def select_files(self, *paths, field="#files"):
        self.find_element(field).send_keys("\n".join(map(str, paths)))

    def drop_directory(self, directory):
        if self.driver.name == "firefox":  # Its driver can neither drag from the desktop nor select a directory.
            self.driver.execute_script(SIMULATED_DROP_SCRIPT, _build_file_entry(directory, directory.parent))
        else:
            rectangle = self.find_element("#drop").rect
            data = {"items": [], "files": [str(directory)], "dragOperationsMask": 1}
            for event in ("dragEnter", "dragOver", "drop"):
                self.driver.execute_cdp_cmd(
                    "Input.dispatchDragEvent",
                    {"type": event, "x": rectangle["x"] + 9, "y": rectangle["y"] + 9, "data": data},
                )
        self.wait_until(lambda: self.find_element("#selection").text)

    def submit_form(self):
        return self.click_and_wait(self.find_element("#submit-button"))

    def click_and_wait(self, element):
        """Click `element`, and return the text of the next page or of a new error."""
        self.driver.execute_script("for (const item of document.querySelectorAll('body, #errors p')) item.isOld = true")
        element.click()
        return self.wait_for_script(
            """const error = document.querySelector("#errors p");
            if (document.body.isOld) return error && !error.isOld && error.parentNode.innerText;
            return document.readyState == "complete" && document.body.innerText"""
        )

    def upload_files(self, url, *paths):
        self.driver.get(url)
        self.select_files(*paths)
        return self.submit_form()

    def click_link(self, link_text):
        self.driver.find_element("link text", link_text).click()

    def follow_link(self, link_text):
        """Click a link, and return the text of the next page."""
        return self.click_and_wait(self.driver.find_element("link text", link_text))

    def open_file(self, url):
        """Open a published HTML file, and return its error, or "passed" if it passes its self-test."""
        self.driver.get(url)
        return self.wait_for_script(
            """const getText = (id) => document.getElementById(id).innerText;
            return getText("errors").trim() || (getText("self-test").includes("passed") && "passed")"""
        )

    def show_html(self, html):
        """Display a document without a navigation, which is slow, and return its visible text."""
        if self.driver.current_url != "about:blank":
            self.driver.get("about:blank")
        script = "document.open(); document.write(arguments[0]); document.close(); return document.body.innerText"
        return " ".join(self.driver.execute_script(script, html).split())

    def print_pages(self, page_size=PrintOptions.A4):
        """Return the text of each printed page."""
        print_options = PrintOptions()
        print_options.set_page_size(page_size)
        pdf = base64.b64decode(self.driver.print_page(print_options))
        command = [_find_executable("pdftotext"), "-", "-"]
        return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode().split("\f")[:-1]

    def download_file(self, link_text):
        """Click a download link, and return the path of the saved file."""
        for path in self.download_directory.iterdir():
            path.unlink()
        self.click_link(link_text)

        def get_finished_download():
            files = list(self.download_directory.iterdir())
            is_complete = len(files) == 1 and files[0].suffix in (".html", ".csv", ".json", ".signature")
            return is_complete and files[0].stat().st_size and files[0]

        return self.wait_until(get_finished_download)


@contextmanager
def open_browser(name, download_directory):
    with {"chromium": _start_chromium, "firefox": _start_firefox}[name](download_directory) as driver:
        driver.set_window_size(1100, 900)
        yield Browser(driver, download_directory)
