"""Times Wiltwatch and SAHI from file to merged boxes and masks, interleaved, with the models loaded."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.speed import papers
from benchmarks.speed.cases import Case
from benchmarks.speed.peer import TUNED_SETUPS, SahiProcess, SahiSetup
from benchmarks.speed.tables import format_number, print_table
from wiltwatch_app.imagery.batch_detection import collect_batch, detect_batch
from wiltwatch_app.imagery.georeferencing import MetadataOverrides
from wiltwatch_app.imagery.inference import plan_blocks
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.source import Window
from wiltwatch_models.inference.model import Model

# Exactly 5 x 5 SAHI slices.
_CROP_PX = 2152
_SAMPLE_TILES = 20
# A case of more pixels than this is timed once.
_MAX_REPEATED_PIXELS = 100_000_000
# The previous run's threads busy-wait briefly before they sleep.
_COOLDOWN_S = 0.2


def time_interleaved(timers: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """Return the median duration of each of `timers`. If `rounds` > 1, an extra warm-up round runs first."""

    def run_timer(timer: Callable[[], float]) -> float:
        time.sleep(_COOLDOWN_S)
        return timer()

    durations_s = [[run_timer(timer) for timer in timers] for _ in range(rounds + (rounds > 1))][-rounds:]
    return [statistics.median(column) for column in zip(*durations_s, strict=True)]


class SpeedComparison:
    def __init__(self, model: Model, peer: SahiProcess, clock: str, rounds: int) -> None:
        self._model, self._peer, self._clock, self._rounds = model, peer, getattr(time, clock), rounds
        self._detection_counts: dict[str, int] = {}

    def print_tables(self, cases: list[Case], paper_crop_s: float) -> None:
        fastest_setup = self._find_fastest_setup(cases[0])
        print_table(
            f"Seconds. Tuned SAHI runs {fastest_setup}. ~ marks an extrapolation, by area: SAHI as it comes "
            f"from {_CROP_PX} px square or {_SAMPLE_TILES} tiles, the papers' sizes from {papers.CROP_PX} "
            "px.",
            [
                *("Input", "Found", "Decoding alone", "Wiltwatch", "SAHI tuned", "Ratio"),
                *("SAHI as it comes", "Ratio", "Papers' sizes", "Ratio"),
            ],
            (self._measure_comparison_row(case, fastest_setup, paper_crop_s) for case in cases),
        )

    def _find_fastest_setup(self, case: Case) -> SahiSetup:
        durations_s = time_interleaved(
            [partial(self._peer.time_detection, setup, case) for setup in TUNED_SETUPS],
            self._get_round_count(case),
        )
        rows = zip(TUNED_SETUPS, map(format_number, durations_s), strict=True)
        print_table(f"The ways to tune SAHI, on: {case.title}.", ["Set-up", "Seconds"], rows)
        return TUNED_SETUPS[durations_s.index(min(durations_s))]

    def _get_round_count(self, case: Case) -> int:
        return 1 if case.shape.pixel_count > _MAX_REPEATED_PIXELS else self._rounds

    def _measure_comparison_row(self, case: Case, setup: SahiSetup, paper_crop_s: float) -> list[object]:
        timers = (
            partial(self._time_decoding, case),
            partial(self._time_wiltwatch, case),
            partial(self._peer.time_detection, setup, case),
        )
        decode_s, wiltwatch_s, tuned_sahi_s = time_interleaved(timers, self._get_round_count(case))
        default_sahi_s, paper_s = (
            self._time_default_sahi(setup.model, case),
            papers.extrapolate_duration(paper_crop_s, case.shape),
        )
        return [
            *(
                case.title,
                f"{self._detection_counts[case.title]:,}",
                format_number(decode_s),
                format_number(wiltwatch_s),
            ),
            *(format_number(tuned_sahi_s), format_number(tuned_sahi_s / wiltwatch_s)),
            *(
                f"~{format_number(value)}"
                for value in (default_sahi_s, default_sahi_s / wiltwatch_s, paper_s, paper_s / wiltwatch_s)
            ),
        ]

    def _time_wiltwatch(self, case: Case) -> float:
        start_time = self._clock()
        batch = collect_batch(case.files, MetadataOverrides(gsd_m=case.shape.gsd_m))
        with TemporaryDirectory() as cache_directory:
            results = list(detect_batch(self._model, batch, Path(cache_directory)))
        seconds = self._clock() - start_time
        if errors := [result.error for result in results if result.error]:
            raise SystemExit(errors[0])
        self._detection_counts[case.title] = sum(len(result.detections) for result in results)
        return float(seconds)

    def _time_decoding(self, case: Case) -> float:
        """Time decoding every pixel once, at the segmenter's GSD of 8 cm."""
        card, start_time = self._model.card, self._clock()
        scale = case.shape.gsd_m / card.architecture.gsd_m
        for file in case.files:
            with open_image(file, file.name) as reader:
                for block in plan_blocks(reader, case.shape.gsd_m, card):
                    reader.read(block, (round(block.width * scale), round(block.height * scale)))
        return float(self._clock() - start_time)

    def _time_default_sahi(self, model: str, case: Case) -> float:
        setup = SahiSetup(model, "torch")
        if case.shape.file_count > _SAMPLE_TILES:
            return (
                self._peer.time_detection(setup, case, case.files[:_SAMPLE_TILES])
                * case.shape.file_count
                / _SAMPLE_TILES
            )
        with open_image(case.files[0], case.title) as reader, TemporaryDirectory() as temporary_directory:
            pixels = reader.read(Window(0, 0, _CROP_PX, _CROP_PX), (_CROP_PX, _CROP_PX))
            assert pixels is not None
            Image.fromarray(pixels).save(crop_path := Path(temporary_directory) / "crop.jpg", quality=92)
            return self._peer.time_detection(setup, case, [crop_path]) * case.shape.pixel_count / _CROP_PX**2
