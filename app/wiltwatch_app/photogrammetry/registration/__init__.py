"""Registration of a block of neighbouring photos from their tie points and GPS positions.

`solver.register_block` is the entry point. Coordinates are metres east, north and up. Camera axes are
forward, right and down. Image coordinates are normalised: offsets from the principal point, divided by the
focal length.
"""
