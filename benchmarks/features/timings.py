"""Records timings and formats them as a Markdown table."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

MAX_REPEATS = 5
# An action that takes longer than this is not repeated.
REPEAT_THRESHOLD_S = 0.3


@dataclass
class TimingColumn:
    """The timings for one database at `scale` times the typical size."""

    scale: float
    cells: dict[tuple[str, str], str] = field(default_factory=dict)

    def scale_count(self, base_count: int) -> int:
        return max(round(base_count * self.scale), 1)

    def record_cell(self, feature: str, size_label: str, cell: str) -> None:
        self.cells[feature, size_label] = cell
        print(f"{feature}, {self.scale:g} x {size_label or 'usual'}: {cell}", file=sys.stderr, flush=True)

    def time_single_call[Result](self, feature: str, size_label: str, action: Callable[[], Result]) -> Result:
        seconds, result = _time_call(action)
        self.record_cell(feature, size_label, _format_duration(seconds))
        return result

    def time_median(self, feature: str, size_label: str, action: Callable[[], object]) -> None:
        durations_s = [_time_call(action)[0]]
        while len(durations_s) < MAX_REPEATS and durations_s[-1] < REPEAT_THRESHOLD_S:
            durations_s.append(_time_call(action)[0])
        self.record_cell(feature, size_label, _format_duration(statistics.median(durations_s)))


def format_markdown_table(columns: dict[str, TimingColumn]) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for heading, column in columns.items():
        for row, cell in column.cells.items():
            rows[row][heading] = cell
    lines = [
        ["Feature", "Usual size", *columns],
        ["---", "---", *["---:"] * len(columns)],
        *([*row, *(cells.get(heading, "") for heading in columns)] for row, cells in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _time_call[Result](action: Callable[[], Result]) -> tuple[float, Result]:
    start_time = perf_counter()
    result = action()
    return perf_counter() - start_time, result


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
