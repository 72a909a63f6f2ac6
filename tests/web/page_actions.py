"""Playwright actions and waits shared by the browser tests."""

from playwright.sync_api import expect


def wait_until_tree_visible(page, tree):
    """Wait until the review page displays the crop of `tree`."""
    expect(page.locator("#crown img")).to_have_attribute("alt", f"Tree {tree['number']}")


def press_verdict_keys(page, trees, keys):
    for tree, key in zip(trees, keys, strict=False):
        wait_until_tree_visible(page, tree)
        page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#saving")).to_have_text("All saved")


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def drag_mouse(page, *points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=3)
    page.mouse.up()
