"""Tree review: listing, verdicts and corrections."""
