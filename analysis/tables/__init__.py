"""The tables of reports and summaries."""
