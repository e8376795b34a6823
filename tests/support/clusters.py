"""Real database servers for the tests, and fresh databases on them."""

import itertools
import secrets
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sharding.local.cluster import LocalCluster
from sharding.local.installation import find_installations

_numbers = itertools.count(1)


def rows(url, query, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, parameters)
        return cursor.fetchall() if cursor.description is not None else []


@dataclass
class Database:
    """Not yet migrated. `node_urls` are the superuser's: the coordinator, then the workers."""

    node_urls: list[str]
    service_url: str

    @property
    def admin_url(self):
        return self.node_urls[0]

    @property
    def is_citus(self):
        return len(self.node_urls) > 1

    def rows(self, query, parameters=None):
        return rows(self.admin_url, query, parameters)

    def value(self, query, parameters=None):
        return self.rows(query, parameters)[0][0]


@dataclass
class Servers:
    # The superuser's URL for each node, the coordinator first.
    urls: list[str]
    # The (host, port) by which the nodes know each other. Empty for plain PostgreSQL.
    addresses: list[tuple[str, int]] = field(default_factory=list)

    def new_database(self):
        name = f"test_{next(_numbers)}"
        urls = [make_conninfo(url, dbname=name) for url in self.urls]
        for server, url in zip(self.urls, urls, strict=True):
            rows(server, f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
            if self.addresses:
                login = conninfo_to_dict(url)
                rows(url, "CREATE EXTENSION citus")
                rows(
                    url,
                    "INSERT INTO pg_dist_authinfo VALUES (0, %s, %s)",
                    [login["user"], f"password={login['password']}"],
                )
        for index, address in enumerate(self.addresses):
            join = "citus_add_node" if index else "citus_set_coordinator_host"
            rows(urls[0], f"SELECT {join}(%s, %s::integer)", address)
        service = make_conninfo(urls[0], user=f"{name}_api", password=secrets.token_hex(8))
        return Database(urls, service)


def machine_has_citus():
    return any(installation.has_citus for installation in find_installations())


@contextmanager
def local_servers(folder, workers):
    cluster = LocalCluster(folder, workers)
    with cluster.running():
        addresses = [("127.0.0.1", server.port) for server in cluster.servers] if workers else []
        yield Servers([server.url("postgres") for server in cluster.servers], addresses)
