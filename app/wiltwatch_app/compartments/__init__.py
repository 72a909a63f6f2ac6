"""Forest compartments: boundary file readers, storage and point-in-polygon lookup."""
