"""Opens a file in headless Chromium, and records what goes wrong there."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; .ci/run installs Debian's")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@contextmanager
def opened(browser, path):
    """Fails on leaving if the page logged anything, threw, or asked for anything but itself."""
    faults = []
    with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        yield page
    assert not faults, faults


def wait_for_plots(page):
    for plot in page.locator(".plot:visible").all():
        plot.locator(".save").wait_for(state="attached")
