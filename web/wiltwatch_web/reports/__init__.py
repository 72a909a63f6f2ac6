"""Rendering of the survey report. It is in this package because both of its forms are localized."""
