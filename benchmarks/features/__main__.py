"""Time every feature at a typical size and at ten times that, on SQLite and PostgreSQL, and print a table.

python -m benchmarks.features [--databases sqlite postgresql] [--times 1 10]
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.features import commands, jobs, surveys
from benchmarks.features.timings import TimingColumn, format_markdown_table
from testing.browser import launch_chromium
from testing.deployment import Deployment
from testing.services import Postgres, Redis
from testing.survey_factory import write_photo
from testing.traffic import write_flight

DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=list(DATABASES))
    parser.add_argument(
        "--times", nargs="+", type=float, default=[1, 10], help="multiples of the typical size"
    )
    options = parser.parse_args()
    columns: dict[str, TimingColumn] = {}
    with TemporaryDirectory() as temporary_directory, launch_chromium() as browser:
        directory = Path(temporary_directory)
        write_photo(photo := directory / "photo.jpg")
        flight_photos = write_flight(
            directory / "flight", TimingColumn(max(options.times)).scale_count(jobs.SMALL_PHOTO_COUNT), seed=0
        )
        for database in options.databases:
            for scale in options.times:
                column = columns[f"{DATABASES[database]}, {scale:g} x"] = TimingColumn(scale)
                with ExitStack() as stack:
                    postgres = stack.enter_context(Postgres()) if database == "postgresql" else None
                    create_database = postgres.create_database if postgres else lambda: None
                    server = Deployment(
                        Path(stack.enter_context(TemporaryDirectory(dir=directory))),
                        workers=1 if postgres else 0,
                        database_url=create_database(),
                        broker_url=stack.enter_context(Redis()).url if postgres else None,
                    )
                    jobs.time_job_features(column, stack.enter_context(server), flight_photos)
                    jobs.time_linking(column, create_database())
                    voc_path = surveys.time_survey_features(column, server, browser, photo)
                    commands.time_backup_and_restore(column, server, create_database(), surveys.SIZE_LABEL)
                    if database == options.databases[0]:
                        commands.time_standalone_commands(
                            column, flight_photos, jobs.SMALL_PHOTO_COUNT, voc_path
                        )
    print(format_markdown_table(columns))


if __name__ == "__main__":
    main()
