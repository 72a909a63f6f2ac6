"""The meaning of the EXIF Orientation tag."""

# For each EXIF orientation: whether the upright image's axes are swapped, then whether the sensor's x and y
# axes are flipped.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
