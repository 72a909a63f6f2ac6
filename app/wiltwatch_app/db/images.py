"""Images, model runs on them, and each run's detections."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.jobs import JobFile, Status, Survey
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_models.core.detection import DISEASED, Box
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.source import ASSUMED_GSD_M


class Image(Base):
    """An original, stored unchanged under its SHA-256."""

    __tablename__ = "images"
    __table_args__ = (
        UniqueConstraint("survey_id", "sha256"),
        Index(None, "survey_id", "status"),
        Index("ix_images_camera", "survey_id", "camera_lat", "camera_lon"),
        Index("ix_images_bounds", "survey_id", "north", "south", "east", "west"),
        Index("ix_images_link_requests", "survey_id", "link_request_count"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"))
    sha256: Mapped[str]
    name: Mapped[str]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    error: Mapped[Message | None]
    # A non-fatal warning for the submitter, such as an assumed GSD.
    note: Mapped[Message | None]
    # The split assigned by an imported data set. It applies while the image has no position.
    split: Mapped[str | None]
    # False from the end of a run until its trees are linked to those of other images.
    linked: Mapped[bool] = mapped_column(default=True)
    # Requests to link this image since it was last linked. A count reveals requests made during a linking.
    link_request_count: Mapped[int] = mapped_column(default=0, server_default="0")
    # The current run. No foreign key, because `runs` references this table.
    current_run_id: Mapped[int | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    width: Mapped[int] = mapped_column(default=0)
    height: Mapped[int] = mapped_column(default=0)
    gsd_m: Mapped[float | None]
    gsd_source: Mapped[str | None]
    taken_at: Mapped[datetime | None]
    # The serialized georeference. Deferred, because it may contain a patch of a DEM.
    placement: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    position_source: Mapped[str | None]
    # The ground footprint as GeoJSON, and its bounds. Set even if detection then fails.
    footprint: Mapped[dict[str, Any] | None]
    west: Mapped[float | None]
    south: Mapped[float | None]
    east: Mapped[float | None]
    north: Mapped[float | None]

    # For a photo that can be registered: its `CameraPrior`, and that prior's position.
    camera_prior: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    camera_lon: Mapped[float | None]
    camera_lat: Mapped[float | None]
    # Set by registration. A new photo within this distance of the camera changes the result.
    block_radius_m: Mapped[float | None]
    # The `MeasuredPlacement`, without any elevation model. It outlives the neighbours that it came from.
    measurement: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)

    survey: Mapped[Survey] = relationship()

    @property
    def effective_gsd_m(self) -> float:
        """The GSD for choosing sizes in pixels. It may be assumed."""
        return self.gsd_m or ASSUMED_GSD_M

    @property
    def known_gsd_m(self) -> float | None:
        """The GSD for reporting lengths and areas, or None if it is assumed."""
        return None if self.gsd_source == "assumed" else self.gsd_m


HAS_KNOWN_GSD = Image.gsd_source.is_distinct_from("assumed")

# A cancelled image is reprocessed only on retry, unless an earlier run created trees, whose positions must be
# updated with the image's.
IS_REPROCESSABLE = (Image.status != Status.CANCELLED) | Image.current_run_id.is_not(None)


class Run(Base):
    """One image, processed by one model version at one GSD."""

    __tablename__ = "runs"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    model_version: Mapped[str]
    gsd_m: Mapped[float]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    finished_at: Mapped[datetime | None]
    block_count: Mapped[int] = mapped_column(default=1)
    # The searched ground area, as GeoJSON. Set when the run finishes, if the image has a footprint.
    ground: Mapped[dict[str, Any] | None]

    image: Mapped[Image] = relationship()


class RunBlock(Base):
    """The result of one block, stored until all blocks of its run are complete."""

    __tablename__ = "run_blocks"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    findings: Mapped[dict[str, Any]]


class Detection(Base):
    """One detection of a run, in image pixels. Immutable."""

    __tablename__ = "detections"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)
    label: Mapped[str] = mapped_column(default=DISEASED)
    score: Mapped[float]
    x0: Mapped[float]
    y0: Mapped[float]
    x1: Mapped[float]
    y1: Mapped[float]
    mask: Mapped[dict[str, Any] | None]
    predicted_stage: Mapped[Stage | None]
    # int8 values, comparable only within the run's model version.
    embedding: Mapped[bytes | None] = mapped_column(deferred=True)
    # Below the serving threshold, and added later because it resembles the survey's confirmed trees.
    surfaced: Mapped[bool] = mapped_column(default=False, server_default=false())

    run: Mapped[Run] = relationship()

    @property
    def box(self) -> Box:
        return self.x0, self.y0, self.x1, self.y1


class RecordStatus(StrEnum):
    ACCEPTED = "accepted"
    # It may describe another image of the same name, so it applies only if it moves its image a little.
    DISPUTED = "disputed"
    # It describes another image of the same name.
    WITHDRAWN = "withdrawn"


class SideRecord(Base):
    """A parsed sidecar entry: a world file's transform, a row of a position list, or a DEM."""

    __tablename__ = "side_records"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    file_id: Mapped[int] = mapped_column(ForeignKey("job_files.id", ondelete="CASCADE"), index=True)
    # The name of the image that it describes, and that image's id once it is uploaded. None for a DEM.
    image_key: Mapped[str | None] = mapped_column(index=True)
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    content: Mapped[dict[str, Any]]
    status: Mapped[RecordStatus] = mapped_column(default=RecordStatus.ACCEPTED, server_default="accepted")

    file: Mapped[JobFile] = relationship()
