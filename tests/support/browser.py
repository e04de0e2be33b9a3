"""Chromium, for the tests of pages. A test module imports the fixture."""

import shutil
from importlib.util import find_spec

import pytest

from tests.support import require


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop on this thread, so it must not outlast the module."""
    require(shutil.which("chromium"), "the tests of pages need chromium on PATH")
    require(find_spec("playwright"), "the tests of pages need playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
