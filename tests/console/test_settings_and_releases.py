"""A queue's settings, and the nodes' releases. Some tests edit the node's answers, to play a node of another release."""

import subprocess

import latchq
import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><b>"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def expect_settings(page, expected):
    settings = region(page, "Settings")
    expect(settings.locator("dt")).to_contain_text(list(expected))
    for label, value in expected.items():
        pair = settings.locator("dl > div").filter(has=page.get_by_text(label, exact=True))
        expect(pair.locator("dd")).to_have_text(value)


@pytest.fixture
def edit_answers(visit):
    """Passes each later answer to one call through `edit`. It needs `visit` so that it ends before the pages close."""
    pages = []

    def edit_answers(page, call, edit):
        def answer(route):
            body = route.fetch().json()
            edit(body)
            route.fulfill(json=body)

        pages.append(page)
        page.route(f"**/api/{call}", answer)

    yield edit_answers
    for page in pages:
        page.unroute_all(behavior="ignoreErrors")


def test_settings_are_shown_in_their_units(visit, client, name):
    client.set_queue(name, max_messages=5000, max_bytes=2048, ttl=90, rate=latchq.Rate(30, 60))
    page = visit(f"queues/{name}")
    expected = {
        "Max attempts": "25",
        "Backoff": "1s to 10m",
        "Max in flight": "none",
        "Rate": "30/m",
        "Max messages": "5,000",
        "Max bytes": "2.0 KiB",
        "TTL": "1m 30s",
        "Dedup window": "2m",
    }
    expect_settings(page, expected)
    expect(region(page, "Settings")).not_to_contain_text("Max backoff")


def test_a_setting_that_the_console_does_not_know_is_shown(visit, client, name, edit_answers):
    unknown = {
        "cool_off_ms": 90_000,
        "spill_bytes": 3 << 20,
        "retry_rate": {"count": 5, "per_ms": 1000},
        "max_keys": 1200,
        "max_age_ms": None,
        "strict": False,
        "note": MARKUP,
        "shape": {"sides": 3},
    }
    client.set_queue(name)
    page = visit(f"queues/{name}")
    edit_answers(page, "Queues", lambda queues: queues["items"][0]["settings"].update(unknown))
    expected = {
        "Cool off": "1m 30s",
        "Spill bytes": "3.0 MiB",
        "Retry rate": "5/s",
        "Max keys": "1,200",
        "Max age": "none",
        "Strict": "no",
        "Note": MARKUP,
        "Shape": '{"sides":3}',
    }
    expect_settings(page, expected)


def test_a_fresh_cluster_shows_its_release_and_rules(visit, client, cluster, cell):
    release = subprocess.check_output([cluster.program, "--version"], text=True).split()[1]
    [node] = client.status().nodes
    page = visit()
    nodes = region(page, "Nodes")
    expect(cell(nodes.locator("tbody tr"), "Release")).to_have_text(release)
    expect(nodes.locator("footer")).to_have_text(f"Rules in force: {node.newest_rules}")
    expect(nodes.locator(".notice")).to_have_count(0)
    page.get_by_role("navigation").get_by_role("link", name="Doctor").click()
    expect(region(page, "Releases")).to_contain_text(release)


def test_a_mismatch_is_a_notice_and_releases_stay_text(visit, cell, edit_answers):
    def add_a_mismatch(status):
        status["rules"] = 7
        status["nodes"][0].update(release=MARKUP, newest_rules=8)
        status["nodes"].append({"name": "n2", "role": "unreachable", "mismatch": f"n2 runs {MARKUP}"})

    page = visit()
    edit_answers(page, "GetStatus", add_a_mismatch)
    nodes = region(page, "Nodes")
    expect(nodes.locator(".notice")).to_have_text(f"n2 runs {MARKUP}")
    rows = nodes.locator("tbody tr")
    expect(cell(rows.first, "Release").get_by_title("Supports rules up to 8")).to_have_text(MARKUP)
    expect(cell(rows.last, "Release")).to_have_text("\N{EN DASH}")
    expect(nodes.locator("footer")).to_have_text("Rules in force: 7")


def test_the_doctors_sentence_on_releases_stays_text(visit, edit_answers):
    page = visit("doctor")
    edit_answers(page, "Diagnose", lambda diagnosis: diagnosis.update(releases=f"n1 runs {MARKUP}."))
    expect(region(page, "Releases").locator("p")).to_have_text(f"n1 runs {MARKUP}.")
