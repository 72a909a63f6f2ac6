import uuid

import pytest
import shapely
from playwright.sync_api import expect

from tests.app.fieldwork.test_survey_report import put_compartments
from tests.web.test_pages import XSS_PAYLOAD
from tests.web.test_work_orders import assert_no_page_errors, click_button


@pytest.fixture
def survey_with_compartment(create_survey):
    survey, file_name = create_survey(3), uuid.uuid4().hex
    tree = survey.list_trees()[0]
    survey.client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"})
    boundary = shapely.Point(tree["lon"], tree["lat"]).buffer(1e-5)
    put_compartments(survey.client, [{"name": "1", "district": XSS_PAYLOAD}], [boundary], file_name)
    yield survey
    survey.client.delete(f"/compartment-files/{file_name}")


def test_office_groups_and_submits_report(open_page, survey_with_compartment):
    page = open_page()
    page.goto(f"{survey_with_compartment.url}/report")
    page.get_by_label("Totals by").select_option("district")
    expect(page.get_by_role("button", name="Submit the report")).to_be_hidden()
    click_button(page, "Update the report")
    district_table = page.get_by_role("group", name="By district")
    expect(district_table.locator("tbody tr").first).to_contain_text(XSS_PAYLOAD)
    expect(district_table).to_contain_text("Outside every compartment")
    assert_no_page_errors(page)

    click_button(page, "Submit the report")
    click_button(page.get_by_role("dialog"), "Submit the report")
    expect(page.get_by_text("This is the submitted copy")).to_be_visible()
    expect(district_table.locator("tbody tr").first).to_contain_text(XSS_PAYLOAD)
    page.emulate_media(media="print")
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("img", name="Map")).to_be_visible()
