"""Re-run the first paper's Table 5 and the second's Tables 2 to 5, and print them with the published values.

Each result is saved in OUTPUT when it completes. The same command resumes an interrupted session, and several
instances can run concurrently to divide the runs.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from benchmarks.papers.plan import Plan
from benchmarks.papers.results import ResultStore, compute_run_key
from benchmarks.papers.runner import execute_pending_runs
from benchmarks.papers.tables import format_tables
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.metrics import require_split_names
from wiltwatch_models.training import paper_detector_trainer

# (default, published value, help text) by option name.
_SIZE_OPTIONS: dict[str, tuple[object, object, str]] = {
    "detector_steps": (1200, None, "steps of 4 images"),
    "detector_backbone": ("resnet18.a1_in1k", "resnet50.a1_in1k", "a timm name"),
    "detector_width": (64, 256, "channels of the pyramid and the head"),
    "detector_px": (192, paper_detector_trainer.SIDE_PX, "larger images are cropped to this"),
    "detector_rate": (0.01, paper_detector_trainer.LEARNING_RATE, "the learning rate"),
    "segmenter_steps": (160, None, "steps of 8 crops"),
    "segmenter_px": (96, 256, "the side of a crop, a multiple of 32"),
}
_DEPTHS = [34, 50, 101, 152]


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    add_argument = parser.add_argument
    add_argument("voc_dir", type=Path, help="a VOC directory or zip, with train and test splits")
    add_argument("--masks", type=Path, help="a VOC dataset for the second paper, if voc_dir has no masks")
    add_argument("--output", type=Path, required=True, help="the directory for results and checkpoints")
    add_argument("--paper", choices=("first", "second"), help="only this paper's tables")
    add_argument("--split", default="test")
    add_argument("--gsd", dest="gsd_m", type=float, help="metres per pixel, if no manifest gives it")
    add_argument("--processes", type=int, default=1, help="runs at once")
    add_argument("--threads", type=int, default=1, help="cores for each run")
    add_argument("--print", action="store_true", help="train nothing: print the results so far")
    add_argument("--seeds", type=int, default=3, help="for each row of the first paper's table")
    add_argument("--depths", type=int, nargs="*", choices=_DEPTHS, default=_DEPTHS, help="for Tables 4 and 5")
    add_argument("--depths-from-scratch", action="store_true", help="no ImageNet weights in Tables 4 and 5")
    add_argument(
        "--bfloat16",
        action=argparse.BooleanOptionalAction,
        default=bool(torch.cpu.get_capabilities().get("avx512_bf16")),
        help="mixed precision on the CPU; by default where it has the instructions",
    )
    add_argument(
        "--published", action="store_true", help="the papers' sizes and epochs, except where given below"
    )
    for name, (default, _, help_text) in _SIZE_OPTIONS.items():
        add_argument(
            f"--{name.replace('_', '-')}", type=type(default), help=f"{help_text} (default {default})"
        )
    return parser


def _build_plan(options: argparse.Namespace) -> Plan:
    values: dict[str, Any] = vars(options) | {
        "boxes": None if options.paper == "second" else options.voc_dir.resolve(),
        "masks": None if options.paper == "first" else (options.masks or options.voc_dir).resolve(),
    }
    for name, (default, published_value, _) in _SIZE_OPTIONS.items():
        if values[name] is None:
            values[name] = published_value if options.published else default
    for name in (*_SIZE_OPTIONS, "seeds", "processes", "threads", "gsd_m"):
        if isinstance(values[name], int | float) and values[name] <= 0:
            raise ModelError(f"{name.replace('_', ' ')} must be above 0, not {values[name]}.")
    return Plan(**{field.name: values[field.name] for field in fields(Plan)})


def _check_data(plan: Plan) -> None:
    """Raise `ModelError` for dataset problems that would otherwise appear only after training."""
    if plan.boxes:
        require_split_names(Dataset(plan.boxes), plan.split)
    if plan.masks:
        dataset = Dataset(plan.masks)
        for split in ("train", plan.split):
            if all(dataset.read_example(name).mask is None for name in require_split_names(dataset, split)):
                raise ModelError(
                    f"{dataset.name} has no masks in its {split} split. Give --masks, or --paper first."
                )


def main(arguments: list[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    try:
        plan = _build_plan(options)
        runs = plan.list_runs()
        _check_data(plan)
    except ModelError as error:
        sys.exit(f"Error: {error}")
    if not options.print:
        options.output.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
            worker_arguments = (plan, options.output, options.threads)
            futures = [
                pool.submit(execute_pending_runs, *worker_arguments) for _ in range(options.processes - 1)
            ]
            execute_pending_runs(*worker_arguments)
            for future in futures:
                future.result()
    results = ResultStore(options.output).read_results()
    print(format_tables(plan, results))
    if missing_count := sum(compute_run_key(run) not in results for run in runs):
        sys.exit(f"{missing_count} of {len(runs)} runs have no result yet.")


if __name__ == "__main__":
    main()
