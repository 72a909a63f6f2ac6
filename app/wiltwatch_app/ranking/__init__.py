"""The review order that is learned from verdicts, agreement across photos, and surfaced candidates."""
