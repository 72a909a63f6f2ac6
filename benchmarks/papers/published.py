"""The values published in the papers' tables."""

from wiltwatch_models.core.architecture import Loss, Sampling, SegmenterName

# (sampling, GMCA) to (recall, AP), in percent.
ABLATION: dict[tuple[Sampling, bool], tuple[float, float]] = {
    ("all", False): (83.1, 77.6),
    ("center", False): (80.2, 78.3),
    ("circle", False): (84.3, 78.4),
    ("all", True): (83.5, 79.1),
    ("circle", True): (86.6, 79.8),
}

# IoU, F1, precision and recall.
PublishedMetrics = tuple[float, float, float, float]

BY_LOSS: dict[Loss, dict[SegmenterName, PublishedMetrics]] = {
    "dice": {
        "fcn-8s": (0.672, 0.798, 0.805, 0.791),
        "pspnet": (0.649, 0.781, 0.753, 0.811),
        "unet": (0.667, 0.798, 0.767, 0.831),
        "segnet": (0.652, 0.778, 0.764, 0.793),
        "deeplabv3": (0.651, 0.778, 0.806, 0.752),
        "deeplabv3+": (0.682, 0.806, 0.791, 0.822),
        "denseaspp": (0.676, 0.798, 0.806, 0.790),
        "danet": (0.634, 0.771, 0.769, 0.773),
        "ocnet": (0.621, 0.764, 0.737, 0.794),
    },
    "focal": {
        "fcn-8s": (0.679, 0.803, 0.810, 0.797),
        "pspnet": (0.707, 0.821, 0.844, 0.799),
        "unet": (0.708, 0.819, 0.824, 0.815),
        "segnet": (0.698, 0.809, 0.814, 0.805),
        "deeplabv3": (0.699, 0.819, 0.863, 0.780),
        "deeplabv3+": (0.720, 0.832, 0.838, 0.826),
        "denseaspp": (0.717, 0.831, 0.833, 0.829),
        "danet": (0.675, 0.800, 0.800, 0.800),
        "ocnet": (0.708, 0.825, 0.838, 0.813),
    },
}

# With focal loss, by the depth of the ResNet.
BY_DEPTH: dict[SegmenterName, dict[int, PublishedMetrics]] = {
    "pspnet": {
        34: (0.720, 0.828, 0.847, 0.811),
        50: BY_LOSS["focal"]["pspnet"],
        101: (0.706, 0.821, 0.856, 0.789),
        152: (0.710, 0.823, 0.820, 0.825),
    },
    "deeplabv3+": {
        34: (0.720, 0.832, 0.831, 0.832),
        50: BY_LOSS["focal"]["deeplabv3+"],
        101: (0.718, 0.831, 0.846, 0.817),
        152: (0.714, 0.830, 0.824, 0.835),
    },
    "ocnet": {
        34: (0.718, 0.832, 0.841, 0.823),
        50: BY_LOSS["focal"]["ocnet"],
        101: (0.701, 0.807, 0.834, 0.807),
        152: (0.691, 0.812, 0.837, 0.789),
    },
    "deeplabv3": {
        34: (0.711, 0.826, 0.826, 0.825),
        50: BY_LOSS["focal"]["deeplabv3"],
        101: (0.701, 0.819, 0.844, 0.795),
        152: (0.706, 0.819, 0.820, 0.819),
    },
}

# IoU and F1.
RANDOM_FOREST = (0.203, 0.337)
