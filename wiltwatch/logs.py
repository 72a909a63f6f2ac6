"""Logging for the server and workers: text on a terminal, otherwise one JSON object per line."""

import logging
import re
import sys

from pythonjsonlogger.json import JsonFormatter

from wiltwatch.startup import read_settings

# First-party records contain no secrets. This redacts those in library errors and user-supplied paths. Each
# pattern stops at a quote or a backslash, so that the output remains valid JSON.
_SECRET_PATTERN = re.compile(
    r"""
    ww_[\w-]{20,}
    | whsec_[\w+/=]+
    | \$argon2[\w$=,+/]+
    | (?<=token=)[\w-]+
    | (?<=password=)[^\s"\\&]+
    | (?<=Bearer\ )[\w.~+/=-]{16,}
    | (?<=://)[^\s"\\/:]*:[^\s"\\]*(?=@)
    """,
    re.VERBOSE,
)
# Other loggers stay at WARNING or above, because some libraries log full URLs and messages below it.
_FIRST_PARTY_PACKAGES = (
    "wiltwatch",
    "wiltwatch_app",
    "wiltwatch_models",
    "wiltwatch_web",
    "wiltwatch_worker",
)


class _RedactingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return _SECRET_PATTERN.sub("[hidden]", super().format(record))


def configure_logging() -> None:
    settings, handler = read_settings(), _RedactingHandler(sys.stderr)
    if settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty()):
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    else:
        field_renames = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        fields = ["levelname", "name", "process", "message"]
        handler.setFormatter(JsonFormatter(fields, rename_fields=field_renames, timestamp="time"))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in _FIRST_PARTY_PACKAGES:
        logging.getLogger(package).setLevel(level)
