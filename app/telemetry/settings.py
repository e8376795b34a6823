from pydantic import Field

from app.settings import Environment


class TelemetrySettings(Environment):
    log_decisions: bool = True
    traces_per_second: int = Field(100, ge=0)
