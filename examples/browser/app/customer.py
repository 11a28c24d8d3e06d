"""Starts the shop, and opens it in Chromium. Importing this in a sandbox's interpreter leaves both running."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

from playwright.sync_api import sync_playwright

shop = subprocess.Popen([sys.executable, "shop.py"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
shop.stdout.readline()
browser = sync_playwright().start().chromium.launch(executable_path=shutil.which("chromium"))
page = browser.new_page()
page.goto("http://127.0.0.1:8000")


def options() -> list[str]:
    return page.locator("option").all_inner_texts()


def choose(option: str) -> None:
    page.select_option("select", option)
    with page.expect_navigation():
        page.click("button")


def total() -> int | None:
    return int(page.inner_text("output")) if page.locator("output").count() else None


def orders() -> list[tuple]:
    with contextlib.closing(sqlite3.connect("shop.db")) as database:
        return database.execute("select * from orders").fetchall()
