"""Factories for database rows. Each method commits, and accepts any column as a keyword argument."""

import uuid

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.jobs import Job, JobFile, Status, Survey
from wiltwatch_app.db.trees import Tree, View

POSITION_COLUMNS = ("lon", "lat", "accuracy_m", "position_source", "crown_area_m2")


class RowFactory:
    def __init__(self, db):
        self.db = db

    def insert_row(self, row):
        self.db.add(row)
        self._commit_without_expiry()
        return row

    def _commit_without_expiry(self):
        # Reading an expired attribute would open a snapshot that hides what requests change later.
        previous_expire_on_commit, self.db.expire_on_commit = self.db.expire_on_commit, False
        self.db.commit()
        self.db.expire_on_commit = previous_expire_on_commit

    def create_account(self, **columns):
        return self.insert_row(Account(**{"name": uuid.uuid4().hex, "role": Role.REVIEWER} | columns))

    def create_survey(self, **columns):
        return self.insert_row(Survey(**{"name": uuid.uuid4().hex} | columns))

    def create_image(self, survey=None, **columns):
        """Create a processed image with a current run. No file is stored for it."""
        defaults = {
            "sha256": uuid.uuid4().hex * 2,
            "name": "DJI_0001.JPG",
            "size_bytes": 1,
            "status": Status.DONE,
            "width": 1000,
            "height": 1000,
            "gsd_m": 0.08,
        }
        image = self.insert_row(Image(survey_id=(survey or self.create_survey()).id, **defaults | columns))
        self.create_run(image)
        return image

    def create_run(self, image, **columns):
        """Create a finished run and make it the current run of `image`."""
        defaults = {"model_version": "test", "gsd_m": image.gsd_m or 0.08, "finished_at": get_utc_now()}
        run = self.insert_row(Run(image_id=image.id, **defaults | columns))
        image.current_run_id = run.id
        self._commit_without_expiry()
        return run

    def create_job(self, *images, account=None, **columns):
        survey_id = images[0].survey_id if images else self.create_survey().id
        account_id = (account or self.create_account()).id
        job = self.insert_row(
            Job(**{"survey_id": survey_id, "account_id": account_id, "status": Status.DONE} | columns)
        )
        for image in images:
            file_columns = {name: getattr(image, name) for name in ("name", "sha256", "size_bytes")}
            self.insert_row(JobFile(job_id=job.id, image_id=image.id, kind=FileKind.IMAGE, **file_columns))
        return job

    def create_detection(self, image, box=(100, 100, 150, 150), score=0.9, mask=None):
        x0, y0, x1, y1 = box
        return self.insert_row(
            Detection(run_id=image.current_run_id, score=score, mask=mask, x0=x0, y0=y0, x1=x1, y1=y1)
        )

    def create_tree(self, image=None, box=(100, 100, 150, 150), score=0.9, mask=None, **columns):
        """Create a tree with one detection and its view."""
        image = image or self.create_image()
        survey = self.db.get(Survey, image.survey_id)
        survey.last_tree_number += 1
        defaults = {"number": survey.last_tree_number, "image_id": image.id, "score": score}
        tree = self.insert_row(Tree(survey_id=survey.id, **defaults | columns))
        position_columns = {name: columns.get(name) for name in POSITION_COLUMNS}
        tree.best_view_id = self.create_view(tree, image, box, score, mask, **position_columns).id
        self._commit_without_expiry()
        return tree

    def create_view(self, tree, image, box=(100, 100, 150, 150), score=0.9, mask=None, **columns):
        detection = self.create_detection(image, box, score, mask)
        detection_columns = {name: getattr(detection, name) for name in ("x0", "y0", "x1", "y1", "score")}
        return self.insert_row(
            View(tree_id=tree.id, image_id=image.id, detection_id=detection.id, **detection_columns | columns)
        )
