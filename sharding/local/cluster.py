"""A coordinator with its workers and spare nodes, or one plain server, kept in a folder."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psycopg
from psycopg import sql

from sharding.local.children import Children
from sharding.local.files import write_private
from sharding.local.installation import LocalClusterError, find_installation
from sharding.local.ports import HOST, free_port
from sharding.local.server import SUPERUSER, Server

DATABASE = "bolso"
DEFAULT_WORKERS = 2


class Layout(msgspec.Struct):
    """Kept, because Citus stores its nodes' ports."""

    major: int
    workers: int
    # The coordinator's, then the workers', then the spares'.
    ports: list[int]
    password: str
    service_password: str
    joined: bool = False


class LocalCluster:
    def __init__(
        self, folder: Path, workers: int | None = None, spare: int = 0, may_grow: bool = False
    ) -> None:
        """`workers` is by default what the folder has, or else 2 where Citus is installed.

        With `may_grow`, a plain server loads Citus's library, so that it can become a coordinator.
        """
        self.folder = folder.resolve()
        self.children = Children(self.folder)
        self._wanted = workers, spare
        self._may_grow = may_grow
        self.servers: list[Server] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.children.owned():
            self.start()
            yield

    def start(self) -> None:
        """Within `children.owned()`, which stops the servers."""
        self.layout = self._plan(*self._wanted)
        installation = find_installation(self.layout.major)
        citus = self.layout.workers > 0 or (self._may_grow and installation.has_citus)
        self.servers = [
            Server(installation, self.folder / f"node-{n}", port, self.layout.password, citus)
            for n, port in enumerate(self.layout.ports)
        ]
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._bring_up, self.servers))
        if self.layout.workers and not self.layout.joined:
            self._join()

    @property
    def admin_url(self) -> str:
        return self.servers[0].url(DATABASE)

    @property
    def service_url(self) -> str:
        address = f"{HOST}:{self.servers[0].port}"
        return f"postgresql://{DATABASE}_api:{self.layout.service_password}@{address}/{DATABASE}"

    def spare_nodes(self) -> list[str]:
        joined = set()
        with psycopg.connect(self.admin_url) as connection, suppress(psycopg.errors.UndefinedTable):
            joined = {port for (port,) in connection.execute("SELECT nodeport FROM pg_dist_node")}
        return [f"{HOST}:{port}" for port in self.layout.ports[1:] if port not in joined]

    def _plan(self, workers: int | None, spare: int) -> Layout:
        path = self.folder / "cluster.json"
        if path.exists():
            layout = msgspec.json.decode(path.read_bytes(), type=Layout)
            if workers not in (None, layout.workers):
                raise LocalClusterError(
                    f"{self.folder} was made with --workers {layout.workers}. "
                    "Leave that option out, or choose another --dir."
                )
        else:
            installation = find_installation()
            if workers is None:
                workers = DEFAULT_WORKERS if installation.has_citus else 0
            layout = Layout(
                installation.major, workers, [], secrets.token_hex(16), secrets.token_hex(16)
            )
        if (layout.workers or spare) and not find_installation(layout.major).has_citus:
            raise LocalClusterError(
                f"Citus is not installed for PostgreSQL {layout.major}. "
                "Install it, or use --workers 0 and no --spare for one plain PostgreSQL."
            )
        while len(layout.ports) < 1 + layout.workers + spare:
            if (port := free_port()) not in layout.ports:
                layout.ports.append(port)
        self._save(layout)
        return layout

    def _save(self, layout: Layout) -> None:
        write_private(self.folder / "cluster.json", msgspec.json.encode(layout))

    def _bring_up(self, server: Server) -> None:
        server.start(self.children)
        server.wait_until_ready()
        with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
            query = "SELECT FROM pg_database WHERE datname = %s"
            if not connection.execute(query, [DATABASE]).rowcount:
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(DATABASE)))
            # A split decodes WAL with Citus's plugin, which newer servers must be told to trust.
            [(plugins,)] = connection.execute(
                "SELECT current_setting('output_plugin_libraries', true)"
            )
            if server.citus and plugins is not None and "citus" not in plugins:
                connection.execute("ALTER SYSTEM SET output_plugin_libraries = pgoutput, citus")
                connection.execute("SELECT pg_reload_conf()")
        if self.layout.workers:
            with psycopg.connect(server.url(DATABASE)) as connection:
                if connection.execute("SELECT FROM pg_extension WHERE extname = 'citus'").rowcount:
                    return
                connection.execute("CREATE EXTENSION citus")
                connection.execute(
                    "INSERT INTO pg_dist_authinfo VALUES (0, %s, %s)",
                    [SUPERUSER, f"password={server.password}"],
                )

    def _join(self) -> None:
        coordinator, *others = self.layout.ports
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            connection.execute("SELECT citus_set_coordinator_host(%s, %s)", [HOST, coordinator])
            for port in others[: self.layout.workers]:
                connection.execute("SELECT citus_add_node(%s, %s::integer)", [HOST, port])
        self.layout.joined = True
        self._save(self.layout)
