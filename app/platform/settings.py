"""The BOLSO_* environment variables."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_ADDRESS = r"([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}"
# At least 16 bytes, in base64.
_WEBHOOK_KEY = r"(whsec_)?([A-Za-z0-9+/]{4}){5,}[A-Za-z0-9+/]{2,4}={0,2}"


def _is_safe(url: HttpUrl) -> HttpUrl:
    if url.scheme != "https" and url.host not in _LOOPBACK:
        raise ValueError("must use https, unless it is on loopback")
    return url


SafeUrl = Annotated[HttpUrl, AfterValidator(_is_safe)]
SinkName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,31}$")]


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BOLSO_", env_ignore_empty=True)


class DatabaseSettings(Environment):
    database_url: SecretStr
    route: Literal["direct", "coordinator"] = "direct"
    queue_size: int = Field(2_000, ge=1)
    timeout_seconds: float = Field(2.0, gt=0, le=60)
    card_cache_size: int = Field(1_100_000, ge=0)


class AdminSettings(Environment):
    admin_database_url: SecretStr


class MigrationSettings(AdminSettings):
    database_url: SecretStr
    time_zone: str | None = None

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone and zone not in available_timezones():
            raise ValueError("not an IANA time zone, such as America/Sao_Paulo")
        return zone


class IssuerSettings(Environment):
    jwt_issuer: str
    jwt_audience: str


class VerifierSettings(IssuerSettings):
    jwks_url: SafeUrl | None = None
    jwks_file: Path | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("set one of BOLSO_JWKS_URL and BOLSO_JWKS_FILE")
        return self


class ScorerSettings(Environment):
    fraud_url: SafeUrl | None = None
    fraud_token: SecretStr | None = None
    fraud_deadline_ms: int = Field(200, ge=1, le=10_000)
    fraud_on_failure: Literal["approve", "decline"] = "approve"


class CacheSettings(Environment):
    redis_url: SecretStr | None = None

    @field_validator("redis_url")
    @classmethod
    def _is_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must start with redis://, rediss:// or unix://")
        return url


class WebhookSettings(Environment):
    webhook_url: SafeUrl | None = None
    # Several, with spaces, while one replaces another.
    webhook_secret: SecretStr | None = None
    webhook_name: SinkName = "webhook"
    webhook_timeout_seconds: float = Field(10, gt=0, le=60)

    @field_validator("webhook_secret")
    @classmethod
    def _are_keys(cls, secrets: SecretStr | None) -> SecretStr | None:
        if secrets and not re.fullmatch(
            rf"{_WEBHOOK_KEY}( {_WEBHOOK_KEY})*", secrets.get_secret_value()
        ):
            raise ValueError("make one with: echo whsec_$(openssl rand -base64 32)")
        return secrets

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise ValueError("BOLSO_WEBHOOK_URL needs a BOLSO_WEBHOOK_SECRET")
        return self


class KafkaSettings(Environment):
    kafka_brokers: str | None = None
    kafka_topic: str = Field("bolso.events", pattern=r"^[A-Za-z0-9._-]{1,249}$")
    kafka_name: SinkName = "kafka"
    # By default, unless all brokers are on loopback.
    kafka_tls: bool | None = None
    kafka_ca_file: FilePath | None = None
    kafka_certificate_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_max_bytes: int = Field(1_000_000, ge=1_000, le=100_000_000)

    @field_validator("kafka_brokers")
    @classmethod
    def _are_addresses(cls, brokers: str | None) -> str | None:
        if brokers and not re.fullmatch(rf"{_ADDRESS}(, ?{_ADDRESS})*", brokers):
            raise ValueError("write them as HOST:PORT, with commas")
        return brokers and brokers.replace(" ", "")

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        for one, other in (("username", "password"), ("certificate_file", "key_file")):
            if bool(getattr(self, f"kafka_{one}")) != bool(getattr(self, f"kafka_{other}")):
                raise ValueError(f"BOLSO_KAFKA_{one.upper()} goes with BOLSO_KAFKA_{other.upper()}")
        return self

    @property
    def on_loopback(self) -> bool:
        brokers = (self.kafka_brokers or "").split(",")
        return all(broker.rpartition(":")[0] in _LOOPBACK for broker in brokers)


class RelaySettings(Environment):
    event_attempts: int = Field(15, ge=1, le=10_000)


class SignerSettings(IssuerSettings):
    signing_key_file: Path


class ClientSettings(Environment):
    api_url: HttpUrl
    token: SecretStr | None = None
