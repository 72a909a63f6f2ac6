"""Input files for the speed benchmark. They are generated once and cached on disk."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from benchmarks.speed.tiled_forest import GSD_M, ForestGenerator
from wiltwatch_models.core.source import Pixels, resample_image
from wiltwatch_models.datasets.dataset import Dataset

# One tile is 1/24 of a hectare, so these are about 1 and 29 crowns a hectare.
DENSITIES = {"sparse": 0.035, "dense": 1.0}
_STRIP_PX = 2560
_NOISE_AMPLITUDE = 4


@dataclass(frozen=True)
class InputShape:
    title: str
    width: int
    height: int
    gsd_m: float
    file_count: int = 1
    suffix: str = ".jpg"

    @property
    def pixel_count(self) -> int:
        return self.width * self.height * self.file_count


SHAPES = {
    "photo36": InputShape("36 MP photo at 8 cm", 7952, 4472, 0.08),
    "photo20": InputShape("20 MP photo at 3 cm", 5472, 3648, 0.03),
    "mosaic": InputShape("1 GP mosaic at 5 cm", 31744, 31744, 0.05, suffix=".tif"),
    "tiles": InputShape("500 tiles of 512 px at 8 cm", 512, 512, 0.08, file_count=500),
}


@dataclass(frozen=True)
class Case:
    kind: str
    density: str
    files: list[Path]

    @property
    def shape(self) -> InputShape:
        return SHAPES[self.kind]

    @property
    def title(self) -> str:
        return f"{self.shape.title}, {self.density}"


def build_cases(
    data_directory: Path, output_directory: Path, kinds: list[str], densities: list[str]
) -> list[Case]:
    """Generate missing inputs from the val and test splits, since training tiles would bias results."""
    generator = ForestGenerator.from_dataset(Dataset(data_directory / "laoshan"), "val", "test")
    cases = []
    for kind, density in product(kinds, densities):
        shape, case_directory = SHAPES[kind], output_directory / f"{kind}-{density}"
        files = [case_directory / f"{index:03}{shape.suffix}" for index in range(shape.file_count)]
        case_directory.mkdir(parents=True, exist_ok=True)
        for seed, path in enumerate(files):
            if not path.exists():
                row_count = min(shape.height, _STRIP_PX) if shape.suffix == ".tif" else shape.height
                pixels = _render_forest(
                    generator, (shape.width, row_count), shape.gsd_m, DENSITIES[density], seed
                )
                temporary_path = output_directory / "partial"
                if shape.suffix == ".tif":
                    write_mosaic(temporary_path, pixels, shape.height, shape.gsd_m)
                else:
                    write_photo(temporary_path, pixels)
                temporary_path.rename(path)
        cases.append(Case(kind, density, files))
    return cases


def _render_forest(
    generator: ForestGenerator, size: tuple[int, int], gsd_m: float, diseased_fraction: float, seed: int
) -> Pixels:
    rng = np.random.default_rng(seed)
    width, height = (round(side * gsd_m / GSD_M) for side in size)
    pixels = resample_image(generator.render_forest(width, height, diseased_fraction, rng), size)
    if gsd_m == GSD_M:
        return pixels
    # Add noise: upsampled pixels are smooth, and would decode faster than a camera's JPEG.
    noise = rng.integers(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE + 1, (*pixels.shape[:2], 1), np.int16)
    return np.asarray((pixels + noise).clip(0, 255), np.uint8)


def write_photo(path: Path, pixels: Pixels) -> None:
    """Write a JPEG with the chroma subsampling and approximate file size of a DJI camera's."""
    Image.fromarray(pixels).save(path, "JPEG", quality=92, subsampling="4:2:2")


def write_mosaic(path: Path, strip: Pixels, height: int, gsd_m: float) -> None:
    """Write a tiled, JPEG-compressed BigTIFF in which `strip` repeats vertically."""
    bands, (strip_px, width, _) = strip.transpose(2, 0, 1).copy(), strip.shape
    profile = {"width": width, "height": height, "count": 3, "dtype": "uint8", "crs": "EPSG:32651"}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "yes"}
    codec = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 85}
    transform = rasterio.Affine(gsd_m, 0, 285_000, 0, -gsd_m, 4_007_000)
    with (
        rasterio.Env(GDAL_CACHEMAX=256 * 2**20),
        rasterio.open(path, "w", driver="GTiff", transform=transform, **profile, **layout, **codec) as mosaic,
    ):
        for top in range(0, height, strip_px):
            row_count = min(strip_px, height - top)
            mosaic.write(bands[:, :row_count], window=((top, top + row_count), (0, width)))
