"""Parsing of compartment boundaries from uploaded files.

GDAL selects a driver by content, and GeoJSON and GeoPackage can both make it open other files and URLs. Those
two formats are therefore parsed without GDAL, and a Shapefile is passed to it only as three validated,
renamed component files.
"""
