"""Judging PUE models: their summaries and report pages, and the paper's experiment on the twin."""
