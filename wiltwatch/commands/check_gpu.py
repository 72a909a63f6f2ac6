"""wiltwatch check-gpu: check that the GPU works and agrees with the CPU, and time it."""

from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from wiltwatch.commands.options import Gsd

_PHOTO_WIDTH, _PHOTO_HEIGHT, _PHOTO_GSD_M = 7360, 4912, 0.08
_TIMED_PHOTO_COUNT = 32


def check_gpu(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True, help="Photos or folders to time. Default: generated 36-megapixel photos."
        ),
    ] = None,
    gsd: Gsd = None,
    model: Annotated[Path | None, typer.Option(help="A folder that `wiltwatch train` wrote.")] = None,
) -> None:
    """Check that the GPU finds the same trees as the CPU, and time it. Exits with 1 if it does not."""
    from wiltwatch_app.imagery.batch_detection import collect_batch
    from wiltwatch_app.imagery.georeferencing import MetadataOverrides
    from wiltwatch_app.imagery.gpu_check import detect_in_images, measure_agreement, measure_throughput
    from wiltwatch_app.jobs.service import parse_gsd
    from wiltwatch_models.core.device import DeviceError
    from wiltwatch_models.core.model_card import STARTER_DIRECTORY
    from wiltwatch_models.inference.engines.factory import DEVICE_VARIABLE, open_cpu_engine, probe_gpu
    from wiltwatch_models.inference.model import Model

    print(f"GPU: {probe_gpu()}")
    gpu_model = Model.load(model)
    if not gpu_model.uses_gpu:
        raise DeviceError(f"Wiltwatch does not use this GPU. Run again with {DEVICE_VARIABLE}=cuda.")
    # The float graph is the reference, because the int8 one has errors of its own.
    cpu_model = Model(gpu_model.card, open_cpu_engine(model or STARTER_DIRECTORY))
    with TemporaryDirectory() as directory:
        # A user's photos may have no crowns to compare, so a generated photo is always compared too.
        _write_photos(Path(directory), 1 if paths else _TIMED_PHOTO_COUNT)
        batches = [collect_batch([Path(directory)], MetadataOverrides(gsd_m=_PHOTO_GSD_M))]
        if paths:
            batch = collect_batch(paths, MetadataOverrides(gsd_m=None if gsd is None else parse_gsd(gsd)))
            batch.images = dict(islice(batch.images.items(), _TIMED_PHOTO_COUNT))
            batches.append(batch)
        expected, actual = (
            [detections for batch in batches for detections in detect_in_images(candidate, batch, 1)]
            for candidate in (cpu_model, gpu_model)
        )
        photos_per_s = measure_throughput(gpu_model, batches[-1])
    if not gpu_model.uses_gpu:
        raise DeviceError("The GPU failed during the check, for the reason above.")
    agreement = measure_agreement(expected, actual, gpu_model.card.threshold)
    print(
        f"Crowns: {agreement.matched_count} found by both, {agreement.unmatched_count} by only one.\n"
        f"Median score difference: {agreement.median_score_difference:.4f}\n"
        f"Median outline IoU: {agreement.median_mask_iou:.3f}\n"
        f"Speed: {photos_per_s:.1f} photos a second, over {len(batches[-1].images)} photos."
    )
    if not agreement.is_acceptable:
        raise DeviceError(
            f"The GPU disagrees with the CPU. Set {DEVICE_VARIABLE}=cpu, and update the driver."
        )
    print("The GPU agrees with the CPU.")


def _write_photos(directory: Path, count: int) -> None:
    """Write `count` copies of one generated forest photo."""
    import numpy as np
    import simplejpeg

    from wiltwatch_app.sample.forest import draw_forest

    forest = draw_forest(gsd_m=_PHOTO_GSD_M).pixels
    padding = (
        (0, max(_PHOTO_HEIGHT - forest.shape[0], 0)),
        (0, max(_PHOTO_WIDTH - forest.shape[1], 0)),
        (0, 0),
    )
    data = simplejpeg.encode_jpeg(np.pad(forest, padding, "wrap"), quality=92, colorsubsampling="422")
    for index in range(count):
        (directory / f"{index}.jpg").write_bytes(data)
