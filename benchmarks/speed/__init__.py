"""Compares Wiltwatch's speed with SAHI and the papers' network sizes, and across its own interfaces."""
