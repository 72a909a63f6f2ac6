"""A generated forest, for trying Wiltwatch without imagery and for its tests."""
