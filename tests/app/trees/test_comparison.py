import pytest
from sqlalchemy import select, update

from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.trees.comparison import compare_surveys


@pytest.fixture
def later_survey(context):
    return SurveyBuilder(context, "autumn")


@pytest.mark.both_databases
def test_compare_surveys_finds_new_trees_despite_position_shift(
    survey_builder, later_survey, post_verdict, db
):
    earlier_image = survey_builder.add_mosaic(TREE_POSITIONS)
    db.execute(update(Run).values(ground=db.scalar(select(Image.footprint))))
    db.commit()
    for tree in survey_builder.list_live_trees():
        post_verdict(tree)
    # The shift moves the first tree to the second tree's earlier position.
    later_image = later_survey.add_mosaic([*TREE_POSITIONS[:-1], (54, 30)], east_m=4, south_m=1)
    distant_image = later_survey.add_mosaic([(50, 50)], east_m=500)

    result = compare_surveys(db, survey_builder.id, later_survey.id)

    assert result.successors == {
        survey_builder.find_view(earlier_image, position).tree_id: later_view and later_view.tree_id
        for position in TREE_POSITIONS
        for later_view in [later_survey.find_view(later_image, position)]
    }
    assert result.new == [
        later_survey.find_view(later_image, (54, 30)).tree_id,
        later_survey.find_view(distant_image, (50, 50)).tree_id,
    ]
    assert result.unflown == {result.new[1]}
    undetected = survey_builder.find_tree(earlier_image, TREE_POSITIONS[-1])
    assert (undetected.status, undetected.felled) == ("confirmed", False)


@pytest.mark.parametrize("felled", [False, True])
def test_compare_surveys_reports_crown_next_to_felled_tree_as_new(
    survey_builder, later_survey, post_verdict, reviewer_client, db, felled
):
    survey_builder.add_mosaic([(50, 50)])
    [earlier_tree] = survey_builder.list_live_trees()
    post_verdict(earlier_tree)
    if felled:
        assert (
            reviewer_client.post(
                f"/trees/{earlier_tree.id}/field-records", json={"finding": "felled"}
            ).status_code
            == 201
        )
    later_survey.add_mosaic([(53, 50)])

    assert compare_surveys(db, survey_builder.id, later_survey.id).new == (
        [later_survey.list_live_trees()[0].id] if felled else []
    )


def test_compare_surveys_rejects_identical_survey_ids(survey_builder, db):
    with pytest.raises(InvalidInputError, match="itself"):
        compare_surveys(db, survey_builder.id, survey_builder.id)
