"""python -m benchmarks.speed DATA WORK --peer PYTHON prints the tables of docs/performance.md."""

import argparse
from pathlib import Path

from benchmarks.speed import optimizations, papers
from benchmarks.speed.cases import DENSITIES, SHAPES, build_cases
from benchmarks.speed.comparison import SpeedComparison
from benchmarks.speed.peer import start_sahi_process
from benchmarks.speed.service import ServiceBenchmark
from wiltwatch_models.inference.model import Model

PARTS = ["contest", "command", "idle", "workers", "accuracy"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains the four data sets")
    parser.add_argument("work", type=Path, help="where the inputs and the peer's models are kept, in 1 GB")
    parser.add_argument("--peer", type=Path, help="the python of the environment that has SAHI")
    parser.add_argument("--model", type=Path, help="a model directory, instead of the starter model")
    parser.add_argument(
        "--parts", nargs="*", choices=PARTS, default=PARTS, help="none only builds the inputs"
    )
    parser.add_argument("--inputs", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--densities", nargs="+", choices=list(DENSITIES), default=list(DENSITIES))
    parser.add_argument("--rounds", type=int, default=3, help="of each short case")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const="process_time",
        default="perf_counter",
        help="count the contest in CPU seconds, for a busy machine",
    )
    options = parser.parse_args()
    if "contest" in options.parts and not options.peer:
        parser.error("the contest needs --peer. docs/performance.md says how to install it.")
    return options


def main() -> None:
    options = parse_options()
    parts = set(options.parts)
    cases = build_cases(options.data, options.work, options.inputs, options.densities)
    photo_case, tiles_case = build_cases(options.data, options.work, ["photo36", "tiles"], ["dense"])
    if "contest" in parts:
        paper_crop_s = papers.time_paper_networks(options.clock)
        with start_sahi_process(options.peer, options.work / "peer", options.clock) as peer:
            SpeedComparison(Model.load(options.model), peer, options.clock, options.rounds).print_tables(
                cases, paper_crop_s
            )
    service = ServiceBenchmark(options.model, tiles_case.files[0], options.rounds)
    if "command" in parts:
        service.compare_with_cli(cases)
    if "idle" in parts:
        service.measure_idle_latency([case for case in cases if case.kind == "photo36"])
    if "workers" in parts:
        service.measure_worker_scaling(photo_case)
    if "accuracy" in parts:
        optimizations.compare_tuned_accuracy(options.data, options.model)


if __name__ == "__main__":
    main()
