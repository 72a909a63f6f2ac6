"""Candidates below the serving threshold, and each survey's learned review order."""

from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import Base


class CandidateSet(Base):
    """The candidates of an image's current run, encoded by `imagery.candidates`."""

    __tablename__ = "candidate_sets"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    content: Mapped[bytes]


class Ranking(Base):
    """The result of a survey's latest ranking task.

    The order is one value, not a column of `trees`, so that saving it does not delay verdicts.
    """

    __tablename__ = "rankings"

    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"), primary_key=True)
    # The undecided trees' ids as little-endian int32, by descending probability.
    tree_ids: Mapped[bytes] = mapped_column(deferred=True)
    # Each model version's serialized `Classifier`.
    classifiers: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    labelled_tree_count: Mapped[int]
    # The sum of the suspected trees' probabilities.
    expected_diseased_count: Mapped[float]
