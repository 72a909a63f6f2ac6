"""Every setting, read from WILTWATCH_* environment variables."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

GB = 1000**3


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WILTWATCH_", env_ignore_empty=True, validate_default=True)

    data_dir: Path = Path("wiltwatch-data")
    database_url: str | None = None
    broker_url: str | None = None
    model_dir: Path | None = None
    # `choose_device` reads this variable itself. It is listed so that a bad value is refused at startup.
    device: Literal["auto", "cpu", "cuda"] = "auto"

    max_file_bytes: PositiveInt = 200 * GB
    max_job_bytes: PositiveInt = 500 * GB
    max_job_files: PositiveInt = 20_000
    min_free_bytes: PositiveInt = GB // 2
    max_failed_sign_ins: PositiveInt = 10
    session_days: PositiveInt = 14
    upload_days: PositiveFloat = 7

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"

    # XYZ tile URL, such as https://tiles.example.org/{z}/{x}/{y}.png. The map loads it only when the user
    # enables it.
    basemap_url: str | None = None
    basemap_credit: str = ""

    lease_s: PositiveFloat = 30
    max_attempts: PositiveInt = 5
    retry_wait_s: PositiveFloat = 1
    task_timeout_s: PositiveFloat = 2 * 3600

    @field_validator("data_dir")
    @classmethod
    def _resolve_data_directory(cls, directory: Path) -> Path:
        return directory.expanduser().resolve()
