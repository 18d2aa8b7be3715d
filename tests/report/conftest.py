import os
import shutil

import pytest

_OFFLINE_FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--window-size=1200,900",
    "--disable-dev-shm-usage",  # a container's is small, and a tab that fills it crashes
)  # fmt: skip


@pytest.fixture(scope="session")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not both on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_OFFLINE_FLAGS, *["--no-sandbox"] * as_root):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path):
        self.browser.get(path.as_uri())
        # The page forbids every request, so an attempt is logged here, as a script's error is.
        assert self.browser.get_log("browser") == []
        assert all(self.each("img", "naturalWidth"))

    def each(self, selector, name="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
        return self.browser.execute_script(script, selector, name)

    def text(self, selector):
        return " ".join(" ".join(self.each(selector)).split())

    def column(self, table, title):
        at = self.each(f"#{table} th").index(title) + 1
        return [" ".join(cell.split()) for cell in self.each(f"#{table} td:nth-child({at})")]

    def sort(self, table, title):
        self.browser.find_element("xpath", f"//*[@id='{table}']//button[.='{title}']").click()

    @property
    def missing(self):
        return self.each("section:has(.missing)", "id")


@pytest.fixture
def page(browser):
    return Page(browser)
