"""Reading the packages that crews send back, and recording their results."""
