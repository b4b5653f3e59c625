"""One self-contained HTML page about a run, made from plain data."""

from csu_fast.report.page import Report, Sample, write_report

__all__ = ["Report", "Sample", "write_report"]
