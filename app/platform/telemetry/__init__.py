"""Prometheus metrics and OpenTelemetry traces, at a cost that a purchase can afford."""
