"""Enrols many employees and their cards from one spreadsheet."""
