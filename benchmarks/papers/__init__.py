"""The two papers' tables, re-run on any VOC data: python -m benchmarks.papers --help"""
