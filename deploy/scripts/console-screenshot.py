#!/usr/bin/env python3
"""Makes docs/console.png: the console of a real three-node cluster, after two minutes of a shop's work.

Run deploy/scripts/test-tools and build the Python extension first, then:

    LATCHQ_PROGRAM=target/release/latchq .deps/python/bin/python deploy/scripts/console-screenshot.py
"""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Container
from pathlib import Path

import latchq
from latchq.testing import LocalCluster
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[2] / "docs/console.png"
SECONDS = 122
# Messages a second.
ARRIVALS = {"orders": 140, "emails": 60, "invoices": 25, "thumbnails": 45, "search-index": 12}


def taking(seconds: float, rejects: Container[int] = ()) -> Callable[[latchq.Message], None]:
    def handle(message: latchq.Message) -> None:
        time.sleep(random.uniform(0.5, 1.5) * seconds)
        if message.id in rejects:
            raise latchq.Reject("550 no such mailbox")

    return handle


def start_workers(client: latchq.Client) -> None:
    for name in ("shop-1", "shop-2"):
        shop = client.worker(name=name, min=2, max=16)
        shop.handle("orders")(taking(0.08))
        shop.handle("invoices")(taking(0.05))
        shop.handle("emails")(taking(0.04, rejects=(3, 14)))
        shop.start()
    media = client.worker(name="media-1", max=8, grace=0)
    media.handle("thumbnails")(taking(0.25))
    media.start()
    search = client.worker(name="search-1", max=8)
    search.handle("search-index", latches=["index-ready"])(taking(0.02))
    search.start()


def trade(client: latchq.Client, maria: latchq.Client, done: threading.Event) -> None:
    start = time.monotonic()
    for tenth in itertools.count():
        if done.wait(start + tenth / 10 - time.monotonic()):
            return
        for phase, (queue, rate) in enumerate(ARRIVALS.items()):
            swell = 1 + 0.25 * math.sin(tenth / 130 + 2 * phase)
            for _ in range(int(rate / 10 * swell + random.random())):
                client.send(queue, b'{"customer": 1042}')
        if tenth == 250:
            maria.pause("orders", reason="add an index", lasts=12, wait=False)
        if tenth == 700:
            maria.pause("invoices", reason="tax tables migration", lasts=1800, wait=False)
        if tenth == 1000:
            client.create_latch("release-42", parties=["web-1", "web-2", "web-3"], open_after=600)
            client.arrive("release-42", "web-1")


def main() -> None:
    with (
        LocalCluster(nodes=3) as cluster,
        cluster.connect(owner="deploy") as client,
        cluster.connect(owner="maria") as maria,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        page = browser.new_page(viewport={"width": 1320, "height": 600})
        client.create_latch("index-ready")
        start_workers(client)
        done = threading.Event()
        threading.Thread(target=trade, args=(client, maria, done), daemon=True).start()
        time.sleep(SECONDS)
        page.goto(f"http://{cluster.nodes[0].address}/")
        for words in ("Leader", "tax tables", "shop-2", "latchq pool set"):
            page.get_by_text(words).first.wait_for()
        page.screenshot(path=PICTURE, full_page=True)
        done.set()


if __name__ == "__main__":
    main()
