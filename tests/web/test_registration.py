from playwright.sync_api import expect

from tests.web.page_actions import get_button
from wiltwatch_app.db.images import Image


def test_survey_page_counts_unconfirmed_heights_and_offers_to_measure(
    open_page, create_survey, default_server
):
    def update_image(**columns):
        with default_server.context.database.open_transaction() as db:
            for name, value in columns.items():
                setattr(db.get(Image, survey.image_id), name, value)

    survey, page = create_survey(0), open_page()
    update_image(position_source="pose_level_ground", block_radius_m=400)
    page.goto(survey.url)
    notice = page.locator("#registration")
    expect(notice).to_contain_text("1 photo has an unconfirmed height")
    expect(get_button(notice, "Measure the photos")).to_be_hidden()

    update_image(block_radius_m=None)
    page.reload()
    expect(notice).to_contain_text("1 photo has not been measured")
    with page.expect_response(lambda response: response.request.method == "POST") as response_info:
        get_button(notice, "Measure the photos").click()
    assert response_info.value.json() == {"queued": 1}
