"""A work order as a file for QField, OvitalMap, a GPS receiver or Excel."""
