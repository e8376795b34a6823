"""The settings for metrics, the decision log and traces."""

from functools import cache

from pydantic import Field

from app.platform.settings import Environment


class TelemetrySettings(Environment):
    metrics: bool = True
    log_decisions: bool = True
    traces_per_second: int = Field(100, ge=0)


telemetry_settings = cache(TelemetrySettings)
