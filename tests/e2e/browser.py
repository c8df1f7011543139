"""Opens HTML reports in the distribution's headless Chromium."""

import contextlib
import shutil

import psutil
import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])), None)
LAPTOP = {"width": 1366, "height": 768}

# Only turns a hang into a failure.
TIMEOUT_MS = 120_000


@contextlib.contextmanager
def chromium():
    """Skips the test where there is none. No host name resolves in it."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, path, **options):
    """The page once it is ready. Leaving the block asserts that it logged nothing and asked for no other resource."""
    with browser.new_context(**{"viewport": LAPTOP, "offline": True, **options}) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
        page.goto(path.absolute().as_uri())
        if options.get("java_script_enabled", True):
            page.wait_for_function("() => document.documentElement.dataset.state !== 'loading'")
            assert page.get_attribute("html", "data-state") == "ready", complaints
        yield page
        assert complaints == []


def time_to_open(browser, path):
    """In words. The CPU time is that of all Chromium's processes, and includes starting a new tab's."""

    def cpu_seconds():
        used = {}
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                used[child.pid] = sum(child.cpu_times()[:2]) if "chrom" in child.name() else 0
        return used

    before = cpu_seconds()
    with opened(browser, path) as page:
        settle(page)
        cpu = sum(seconds - before.get(pid, 0) for pid, seconds in cpu_seconds().items())
        return f"drawn after {page.evaluate('performance.now()'):.0f} ms, with {cpu:.2f} s of CPU"


def settle(page):
    """Waits until what was asked for has been painted."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
