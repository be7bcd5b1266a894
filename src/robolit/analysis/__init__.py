"""Statistics, comparisons and reports."""
