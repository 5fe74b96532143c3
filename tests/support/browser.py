"""Headless Chromium and Firefox through WebDriver, and the page operations that tests use."""

import os
from contextlib import contextmanager
from pathlib import Path

from external_programs import require_file, require_program
from selenium import webdriver
from selenium.webdriver.common.by import By

ROOT = Path(__file__).parents[2]
DEFAULT_SIZE = (1440, 900)

_RECORD_ERRORS = """() => {
    window.recordedErrors = [];
    addEventListener("error", (event) => recordedErrors.push(event.message));
    addEventListener("securitypolicyviolation", (event) => recordedErrors.push(event.blockedURI));
}"""
# The fraction of an element's area that no clipping ancestor hides.
_MEASURE_VISIBILITY = """
    const box = element.getBoundingClientRect();
    let { left, right, top, bottom } = box;
    for (let outer = element.parentElement; outer !== document.body; outer = outer.parentElement) {
        if (getComputedStyle(outer).overflow === "visible") continue;
        const clip = outer.getBoundingClientRect();
        [left, right] = [Math.max(left, clip.left), Math.min(right, clip.right)];
        [top, bottom] = [Math.max(top, clip.top), Math.min(bottom, clip.bottom)];
    }
    const width = Math.min(right, document.documentElement.clientWidth) - Math.max(left, 0);
    return Math.max(width, 0) * Math.max(bottom - top, 0) / (box.width * box.height || 1);
"""


def _start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = str(require_program("chromium")), True
    flags = ["headless", "disable-background-networking", "disable-component-update"]
    flags += ["disable-quic", "disable-dev-shm-usage"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)  # as root, Chromium does not start otherwise
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(str(require_program("chromedriver"))))


def _start_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = str(require_program("firefox")), True
    options.add_argument("-headless")
    driver_path = require_program("geckodriver", [ROOT / "build/geckodriver/bin"])
    return webdriver.Firefox(options, webdriver.FirefoxService(str(driver_path)))


BROWSERS = {"chromium": _start_chromium, "firefox": _start_firefox}


@contextmanager
def open_browser(name):
    with BROWSERS[name]() as driver:
        driver.script.add_preload_script(_RECORD_ERRORS)
        yield Page(driver)


class Page:
    """Every operation that changes the page returns after the page has been drawn again."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, path, size=DEFAULT_SIZE):
        self.resize(*size)
        self.driver.get(path.as_uri())
        self.wait_for_frames()

    def resize(self, width, height):
        viewport, context = {"width": width, "height": height}, self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)
        self.wait_for_frames()

    def wait_for_frames(self):
        script = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.driver.execute_async_script(script)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def map_elements(self, selector, function_body):
        """Return the result of JavaScript `function_body` for each matching `element`."""
        function = f"(element) => {{ {function_body} }}"
        script = f"return [...document.querySelectorAll(arguments[0])].map({function})"
        return self.driver.execute_script(script, selector)

    def count(self, selector):
        return len(self.map_elements(selector, ""))

    def get_texts(self, selector):
        """Return the text of each matching element that is displayed."""
        texts = self.map_elements(
            selector, "return element.checkVisibility() && element.textContent"
        )
        return [text for text in texts if text is not False]

    def get_text(self, selector):
        (text,) = self.get_texts(selector)
        return text

    def get_rows(self, selector):
        """Return the cells' text, for each displayed row of the tables in `selector`."""
        cells = "return element.checkVisibility() && [...element.cells].map(c => c.textContent)"
        return [row for row in self.map_elements(f"{selector} tr", cells) if row]

    def get_box(self, selector):
        return self.map_elements(selector, "return element.getBoundingClientRect().toJSON()")[0]

    def is_unclipped(self, selector):
        """Return whether there are matching elements, and each is fully within its scrollers."""
        fractions = self.map_elements(selector, _MEASURE_VISIBILITY)
        return bool(fractions) and min(fractions) > 0.98

    def has_overflow(self, selector):
        """Return whether a matching element has more content than it displays."""
        is_wider = "element.scrollWidth > element.clientWidth + 1"
        is_taller = "element.scrollHeight > element.clientHeight + 2"
        return any(self.map_elements(selector, f"return {is_wider} || {is_taller}"))

    def click(self, selector, x=None, y=None):
        """Click an element, or the point (x, y) from its center."""
        if x is None:
            self.find(selector).click()
        else:
            actions = webdriver.ActionChains(self.driver, duration=0)
            actions.move_to_element_with_offset(self.find(selector), x, y).click().perform()
        self.wait_for_frames()

    def press_keys(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()
        self.wait_for_frames()

    def find_errors(self):
        """Return the script errors, and the URLs that the page requested or tried to."""
        requests = "performance.getEntriesByType('resource').map((entry) => entry.name)"
        return self.driver.execute_script(f"return [...recordedErrors, ...{requests}]")

    def find_accessibility_violations(self):
        axe = require_file(ROOT / "node_modules/axe-core/axe.min.js", "Run `npm install`.")
        self.driver.execute_script(axe.read_text(encoding="utf-8"))
        violations = self.driver.execute_script("return axe.run().then((all) => all.violations)")
        return {each["id"]: [node["html"] for node in each["nodes"]] for each in violations}
