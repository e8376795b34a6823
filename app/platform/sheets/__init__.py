"""Reads CSV, XLSX, XLS and ODS files as people save them, and writes CSV."""
