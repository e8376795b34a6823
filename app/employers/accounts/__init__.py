"""Employers, and the money that they pay in and get back."""
