"""Prints results as Markdown tables."""

from collections.abc import Iterable, Sequence


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
