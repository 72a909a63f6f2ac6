"""Multi-view association of detections and estimation of crown positions, on arrays only (no database).

`link_rays` is the entry point. It registers neighbouring frames pairwise, corrects all poses by bundle
adjustment, and groups the intersecting rays by track merging and resection.
"""
