"""Opens Ray's dashboard in Chromium as a user would, prints what it shows of a campaign, and takes a picture."""

import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

url, picture = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.goto(f"{url}/#/actors")
    page.locator("input[type=password]").fill((Path.home() / ".ray/auth_token").read_text().strip())
    page.keyboard.press("Enter")
    page.get_by_text("worker 0").first.wait_for()
    print(page.inner_text("body"))
    page.screenshot(path=Path(picture).with_stem("actors"))
    page.locator("tr", has_text="ALIVE").filter(has_text=re.compile(r"tracefuzz .* head")).get_by_role(
        "link"
    ).first.click()
    page.get_by_text(re.compile(r"executions,\s")).first.wait_for()
    print(page.inner_text("body"))
    page.screenshot(path=picture)
