"""What the review missed: audits that estimate it, and the sweep that looks for it."""
