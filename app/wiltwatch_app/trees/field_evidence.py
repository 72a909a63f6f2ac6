"""The evidence that a field record may carry, and its valid ranges."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from wiltwatch_app.core.names import Text
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.fieldwork import LabResult, Treatment
from wiltwatch_models.core.messages import Message

EARLIEST_YEAR = 2000
MAX_CLOCK_SKEW = timedelta(days=1)


def _normalize_observation_time(observed_at: datetime) -> datetime:
    """Return `observed_at` in UTC. A value without a time zone is in the server's."""
    now = get_utc_now()
    # The year is checked first, because converting an extreme date overflows.
    if (
        not EARLIEST_YEAR <= observed_at.year <= now.year + 1
        or observed_at.astimezone(UTC) > now + MAX_CLOCK_SKEW
    ):
        raise ValueError(Message("observed_at_range", t"must be between the year {EARLIEST_YEAR} and today"))
    return observed_at.astimezone(UTC)


ObservationTime = Annotated[datetime, AfterValidator(_normalize_observation_time)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
AccuracyM = Annotated[float, Field(ge=0, le=1e7)]
DiameterCm = Annotated[float, Field(gt=0, le=500)]


class Evidence(BaseModel):
    """Each field is also a column of `FieldRecord`."""

    observed_at: ObservationTime | None = Field(
        None, description="When the work was done. By default, now. With no time zone, the server's applies."
    )
    lon: Longitude | None = Field(None, description="Where the record was made, in WGS 84.")
    lat: Latitude | None = None
    accuracy_m: AccuracyM | None = Field(None, description="Of `lon` and `lat`, as the receiver reports it.")
    dbh_cm: DiameterCm | None = Field(None, description="The trunk's diameter at breast height.")
    stump_height_cm: float | None = Field(None, ge=0, le=500)
    treatment: Treatment | None = None
    sample_id: Annotated[Text, Field(max_length=100)] | None = Field(
        None, description="The wood sample's label."
    )
    lab_result: LabResult | None = None

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if (self.lon is None) != (self.lat is None):
            raise ValueError(Message("position_incomplete", t"give both lon and lat, or neither"))
        return self

    def dump_evidence(self) -> dict[str, object]:
        """Return the evidence fields that have a value."""
        return self.model_dump(include=set(Evidence.model_fields), exclude_none=True)
