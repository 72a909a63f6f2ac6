"""Constants of the networks' input, which the NumPy and the torch preprocessing share.

Sizes are in pixels at the model's ground resolution.
"""

# A crop is this many times as wide as the longer side of its box.
CONTEXT_SCALE = 1.8

# Colors are normalized by the mean of a neighborhood of 23 m at 8 cm, which is wider than any crown.
CELL_PX = 32
NEIGHBORHOOD_PX = 9 * CELL_PX
NEIGHBORHOOD_SAMPLE_STEP_PX = 8
# Only part of the local mean is subtracted, so that bare ground stays distinct from green vegetation.
MEAN_SUBTRACTION_FRACTION = 0.7
GREY_LEVEL = 114
