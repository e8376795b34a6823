"""Bolso on this machine: its processes, and made-up data. For `bolso dev`, load tools and tests."""
