"""What a photo's metadata states about its camera: the input to registration."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.lens import Lens


class CameraPrior(BaseModel):
    model_config = ConfigDict(frozen=True)

    width: int
    height: int
    lonlat: tuple[float, float]
    fix: CameraFix
    lens: Lens | None
    taken_at: datetime | None
