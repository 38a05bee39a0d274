"""check.py FOLDER PICTURE  Opens the pages that run.sh has made."""

import shutil
import sys

from playwright.sync_api import sync_playwright

folder, picture = sys.argv[1:]
with sync_playwright() as playwright:
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
    for name in "none", "month", "year":
        for width in 1160, 360:
            page, trouble = browser.new_page(viewport={"width": width, "height": 880}), []
            page.on("pageerror", trouble.append)
            page.on("console", trouble.append)
            page.on("request", lambda it, trouble=trouble: it.url.endswith(".html") or trouble.append(it))
            page.goto(f"file://{folder}/{name}.html")
            assert page.title().startswith("GPU use")
            assert page.evaluate("document.documentElement.scrollWidth") <= width, "it is too wide"
            assert page.locator("svg").count() == (0 if name == "none" else 7)
            if name == "year":
                assert all(it in page.inner_text("body") for it in ("<script>document.title", "=1+1"))
                table = page.locator("table").first
                for falls in True, False:
                    table.get_by_role("button", name="kWh").click()
                    cells = table.locator("td:nth-child(6)").all_inner_texts()
                    numbers = [float(it.replace(",", "")) for it in cells]
                    assert len(numbers) == 5 and numbers == sorted(numbers, reverse=falls), numbers
            if (name, width) == ("month", 1160):
                page.screenshot(path=picture)
            assert not trouble, trouble
print("ok: the page is whole, wide and narrow, and its tables sort")
