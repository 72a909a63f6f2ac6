import io

import PIL.Image
import pytest

from tests.scripted_survey import make_detection


class OrderScenario:
    """A survey with six confirmed trees, an unsure and a suspected one, in cells 0 to 7, and two crews."""

    def __init__(self, survey, create_role_client):
        survey.add_image([make_detection(cell, 0.9 - cell / 100) for cell in range(8)])
        survey.decide_cells(range(6), "confirmed")
        survey.decide_cells([6], "unsure")
        self.survey, self.url, self.office = survey, survey.url, survey.client
        self.trees = survey.get_trees_by_cell()
        self.crew, self.other_crew = (create_role_client("crew", name) for name in ("Crew A", "Crew B"))

    def post_order(self, cells, crew="Crew A", **fields):
        body = {"crew": crew, "tree_ids": [self.trees[cell]["id"] for cell in cells]} | fields
        return self.office.post(f"{self.url}/work-orders", json=body)

    def create_order(self, cells, **fields):
        """Return the new order's URL."""
        return f"/work-orders/{self.post_order(cells, **fields).raise_for_status().json()['id']}"

    def post_record(self, cell, finding="felled", client=None, **fields):
        url = f"/trees/{self.trees[cell]['id']}/field-records"
        return (client or self.crew).post(url, json={"finding": finding} | fields)

    def list_records(self, cell):
        return self.list_items(f"/trees/{self.trees[cell]['id']}/field-records")

    def list_items(self, url):
        return self.office.get(url).raise_for_status().json()["items"]

    def list_states(self, order_url):
        return [tree["state"] for tree in self.list_items(f"{order_url}/trees")]


@pytest.fixture
def scenario(scripted_survey, create_role_client):
    return OrderScenario(scripted_survey, create_role_client)


@pytest.fixture
def make_photo():
    def encode_photo(shade, image_format="JPEG", size=(64, 48), **options):
        content = io.BytesIO()
        PIL.Image.new("L", size, shade).save(content, image_format, **options)
        return content.getvalue()

    return encode_photo
