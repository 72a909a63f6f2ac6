"""Routes for field records: ground checks, felling, and observations from later surveys."""

from fastapi import APIRouter

from wiltwatch_app.api.dependencies import Crew, Db, PathId, TreeDep
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.fieldwork.evidence import FieldRecordOut, describe_records
from wiltwatch_app.fieldwork.work_orders.recording import record_finding
from wiltwatch_app.trees import state
from wiltwatch_app.trees.field_records import FieldRecordIn

router = APIRouter()


@router.post("/trees/{tree_id}/field-records", status_code=201, tags=["field"])
def add_field_record(caller: Crew, tree_id: PathId, body: FieldRecordIn, db: Db) -> FieldRecordOut:
    """For a confirmed tree, or a ground check of an unsure one. A crew records on its own orders' trees.

    A felling or a follow-up also reaches the same tree in other surveys.
    """
    return describe_records(db, [record_finding(db, tree_id, body, author=caller)])[0]


@router.get("/trees/{tree_id}/field-records", tags=["field"])
def list_field_records(tree: TreeDep, db: Db) -> Page[FieldRecordOut]:
    """All of them, oldest first."""
    return Page(items=describe_records(db, state.list_field_records(db, tree)), next=None)
