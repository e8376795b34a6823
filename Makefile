BIN := .venv/bin
INSTALLED := .venv/.installed
GENERATOR := .venv/generator/bin/openapi-python-client
# A file's tests stay in one process, since they may share servers.
IN_PARALLEL := --numprocesses=auto --dist=loadfile
EXTRAS = import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")

.PHONY: run install check lint types generator rules test drills up constraints

# Options go in ARGS: make run ARGS="--port 8080"
run: install
	@exec $(BIN)/bolso dev $(ARGS)

install: $(INSTALLED)
	@$(BIN)/python scripts/install_postgresql.py

check: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs=2 types lint

types: $(INSTALLED)
	$(BIN)/mypy

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/sqlfluff lint schema

generator: $(GENERATOR)

# The tests that need no database.
rules: $(INSTALLED)
	$(BIN)/pytest --numprocesses=auto --dist=worksteal -m rules $(ARGS)

# All but the drills. For one test: make test ARGS=tests/app/test_roles.py::NAME
test: install check generator
	$(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# Moves, kills, failover, upgrades and load runs.
drills: install
	$(BIN)/pytest $(IN_PARALLEL) -m drill $(ARGS)

up: .env
	docker compose up --build --detach

# Pins the newest releases, in one file that suits each supported Python and system.
constraints: $(INSTALLED)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate --quiet --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@sh scripts/make_venv.sh
	@echo "Installing Bolso and its libraries into .venv"
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt \
		--editable ".[$$($(BIN)/python -c '$(EXTRAS)')]"
	@touch $@

# In an environment of its own, since it needs older httpx and Typer than Bolso does.
$(GENERATOR): | $(INSTALLED)
	$(BIN)/python -m venv --without-pip .venv/generator
	$(BIN)/python -m pip --python .venv/generator install --quiet openapi-python-client==0.29.1

.env:
	umask 077; for name in POSTGRES_PASSWORD SERVICE_PASSWORD; do \
		echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; done > $@
