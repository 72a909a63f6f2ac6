"""Executes pending runs in one process."""

import shutil
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from benchmarks.papers.plan import Plan, Run
from benchmarks.papers.random_forest import evaluate_random_forest
from benchmarks.papers.results import ResultStore, RunResult, compute_run_key
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.evaluators import create_network_evaluator
from wiltwatch_models.networks.two_stage import ServedDetector, ServedSegmenter, run_network
from wiltwatch_models.training import loop as training_loop
from wiltwatch_models.training.base_trainer import create_autocast


def get_random_forest_key(plan: Plan) -> str:
    return f"random forest on {plan.masks}, {plan.split}"


def execute_pending_runs(plan: Plan, output_directory: Path, thread_count: int) -> None:
    """Execute each run with no result that no other process has locked. Report and skip failed runs."""
    torch.set_num_threads(thread_count)
    result_store = ResultStore(output_directory)
    (output_directory / "locks").mkdir(exist_ok=True)
    for planned_run in plan.list_runs():
        key = compute_run_key(planned_run)
        with suppress(Timeout), FileLock(output_directory / "locks" / key, blocking=False):
            if key in result_store.read_results():
                continue
            try:
                result_store.add_result(result := _execute_run(planned_run, output_directory / key))
            except ModelError as error:
                print(f"{planned_run.name} failed: {error}", file=sys.stderr)
                continue
            shutil.rmtree(output_directory / key)
            print(f"{planned_run.name}: {result.cpu_s:.0f} CPU s", file=sys.stderr)
    with suppress(Timeout), FileLock(output_directory / "locks" / "forest", blocking=False):
        if plan.masks and (key := get_random_forest_key(plan)) not in result_store.read_results():
            start_cpu_s = time.process_time()
            metrics = evaluate_random_forest(Dataset(plan.masks), plan.split)
            cpu_s = time.process_time() - start_cpu_s
            result_store.add_result(
                RunResult(
                    name="random forest", key=key, metrics=metrics, steps=0, cpu_s_per_step=None, cpu_s=cpu_s
                )
            )


def _execute_run(planned_run: Run, checkpoint_directory: Path) -> RunResult:
    start_cpu_s, dataset, step_cpu_times = (
        time.process_time(),
        Dataset(planned_run.data, planned_run.gsd_m),
        [],
    )
    two_stage_network, card = training_loop.train_networks(
        [dataset],
        checkpoint_directory,
        planned_run.recipe,
        lambda *_: step_cpu_times.append(time.process_time()),
    )
    network = (ServedDetector if planned_run.part == "detector" else ServedSegmenter)(
        two_stage_network.eval()
    )
    evaluator = create_network_evaluator(planned_run.part, partial(run_network, network), card)
    with create_autocast(bfloat16_on_cpu=planned_run.recipe.bfloat16):
        metrics = evaluator.aggregate_metrics(evaluator.evaluate_split(dataset, planned_run.split))
    return RunResult(
        name=planned_run.name,
        key=compute_run_key(planned_run),
        metrics=metrics,
        steps=card.provenance.steps,
        cpu_s_per_step=(step_cpu_times[-1] - step_cpu_times[0]) / (len(step_cpu_times) - 1)
        if len(step_cpu_times) > 1
        else None,
        cpu_s=time.process_time() - start_cpu_s,
    )
