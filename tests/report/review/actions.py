"""What a reviewer does and sees in the page."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def expect_card(page, candidate_id):
    expect(page.locator(".card")).to_have_attribute("data-id", candidate_id)


def expect_progress(page, labelled_count, total_count=6):
    expect(page.locator("#progress")).to_have_text(f"{labelled_count} of {total_count} labelled")
    expect(page.locator("#saved")).not_to_contain_text("not saved")


def label_card(page, key):
    """Press `key` on the card that is shown, and return its ID once it has been replaced."""
    shown_id = page.locator(".card").get_attribute("data-id")
    page.keyboard.press(key)
    expect(page.locator(f".card[data-id='{shown_id}']")).to_have_count(0)
    return shown_id
