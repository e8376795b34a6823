"""Spreadsheets as people save them, in and out."""
