"""wiltwatch train: train a model on labelled datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wiltwatch.commands.options import Background, Classes, DatasetGsd, Orientation, open_datasets
from wiltwatch_models.core.architecture import PRESETS, DetectorName, Loss, Sampling, SegmenterName
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.extras import require_torch
from wiltwatch_models.core.variants import NETWORK_ROLES, Variant

if TYPE_CHECKING:
    from wiltwatch_models.core.model_card import ModelCard


def train_model(
    voc_dirs: Annotated[
        list[Path], typer.Argument(exists=True, help="VOC or YOLO folders or zips, such as exports.")
    ],
    output: Annotated[Path, typer.Option(file_okay=False, help="The new model's folder.")],
    start: Annotated[
        Path | None, typer.Option("--from", help="The model to go on from, in place of the starter model.")
    ] = None,
    preset: Annotated[
        Literal["compact", "paper"] | None, typer.Option(help="Train new networks, from ImageNet weights.")
    ] = None,
    detector: Annotated[
        DetectorName | None, typer.Option(help="Train a new detector, as the first paper does.")
    ] = None,
    sampling: Annotated[Sampling | None, typer.Option(help="FCOS's positive points. Else circle.")] = None,
    gmca: Annotated[bool | None, typer.Option(help="By default FCOS has it, and baselines do not.")] = None,
    segmenter: Annotated[
        SegmenterName | None, typer.Option(help="Train a new segmenter, as the second paper does.")
    ] = None,
    loss: Annotated[Loss | None, typer.Option(help="That segmenter's loss. Else focal.")] = None,
    crop: Annotated[int | None, typer.Option(help="That segmenter's input, in pixels. Else 256.")] = None,
    backbone: Annotated[str | None, typer.Option(help="A timm name, for the new networks.")] = None,
    width: Annotated[int | None, typer.Option(help="Channels after the new networks' backbones.")] = None,
    imagenet: Annotated[bool, typer.Option(help="Start new backbones from ImageNet weights.")] = True,
    steps: Annotated[int | None, typer.Option(min=1, help="By default, from the number of images.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="In place of --steps.")] = None,
    minutes: Annotated[float | None, typer.Option(min=0.01, help="Fit the schedule into this time.")] = None,
    batch: Annotated[int | None, typer.Option(min=2, help="Images in a step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(min=1e-9, max=1)] = None,
    bfloat16: Annotated[bool, typer.Option(help="Mixed precision on a CPU. A GPU always has it.")] = False,
    synthetic: Annotated[float, typer.Option(min=0, max=1, help="How often scenes are made up.")] = 0.4,
    sample_px: Annotated[
        int | None, typer.Option(min=64, help="The side of a training image: a multiple of 64.")
    ] = None,
    teacher_steps: Annotated[
        int, typer.Option(min=0, help="First train a DINOv2 teacher, and distil it.")
    ] = 0,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes that build batches.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    gsd: DatasetGsd = None,
    classes: Classes = None,
    orientation: Orientation = None,
    background: Background = False,
) -> None:
    """Train the detector and the segmenter. Run the same command again to resume after an interruption."""
    if preset and start:
        raise ModelError("Give --from to go on from a model, or --preset to train a new one, but not both.")
    if steps and epochs:
        raise ModelError("Give --steps or --epochs, but not both.")
    if sample_px and sample_px % 64:
        raise ModelError(f"--sample-px must be a multiple of 64, not {sample_px}.")
    require_torch()

    from rich.console import Console
    from rich.progress import Progress

    from wiltwatch_models.core.model_card import STARTER_DIRECTORY, read_card

    variant = Variant(detector, sampling, gmca, segmenter, loss, crop, backbone, width)
    if preset == "compact" and variant.specified_networks:
        raise ModelError("--detector and --segmenter name the papers' networks. Leave out --preset compact.")
    new_networks = NETWORK_ROLES if preset else variant.specified_networks
    architecture = variant.build_architecture(
        PRESETS[preset] if preset else read_card(start).architecture, new_networks
    )
    if start and new_networks == NETWORK_ROLES:
        raise ModelError("With a new detector and a new segmenter, nothing is kept of --from. Leave it out.")
    datasets = open_datasets(voc_dirs, gsd, classes, orientation)
    if not background:
        for dataset in datasets:
            dataset.require_labels()

    from wiltwatch_models.training import loop as training_loop

    config = training_loop.TrainingConfig(
        architecture,
        steps,
        start=None if new_networks == NETWORK_ROLES else start or STARTER_DIRECTORY,
        new=new_networks,
        imagenet=imagenet,
        epochs=epochs,
        minutes=minutes,
        batch=batch,
        rate=learning_rate,
        synthetic=synthetic,
        scene_px=sample_px,
        teacher_steps=teacher_steps,
        worker_count=workers,
        seed=seed,
        bfloat16=bfloat16,
    )
    console = Console(stderr=True)
    with Progress(console=console) as progress:
        progress_task = progress.add_task("Reading images", total=1)

        def report_step(step: int, loss: float, fraction: float) -> None:
            progress.update(progress_task, completed=fraction, description=f"Step {step}, loss {loss:.3g}")
            if not console.is_terminal and step % 100 == 0:
                console.print(f"Step {step}, {fraction:.0%} done, loss {loss:.3g}")

        card = training_loop.train_model(datasets, output, config, report_step)
    print_model_summary(card, output)


def print_model_summary(card: ModelCard, output: Path) -> None:
    from wiltwatch_models.evaluation.report.formatting import format_metrics_summary

    for name, metrics in card.validation.items():
        print(f"{name}, val: {format_metrics_summary(metrics)}")
    print(f"Model {card.version} is in {output}")
