BIN := .venv/bin
# uv finds or installs the Python in .python-version. Where uv is missing, any python3 can fetch it.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --constraints constraints.txt

# Python caches the bytecode of what it imports, which is a small part of what is installed. The tests start
# Wiltwatch many times, so they are slow without that cache.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-js test-install lint constraints

run: .venv/base.installed
	$(BIN)/wiltwatch serve $(ARGS)

# One OpenMP thread for each test process: idle threads busy-wait on the core that the other process needs.
test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 2 --dist loadfile \
		--no-loadscope-reorder $(ARGS)

test-install: .venv/dev.installed
	$(BIN)/python -m benchmarks.install

test-js: node_modules/.package-lock.json
	npm test --silent

lint: .venv/dev.installed node_modules/.package-lock.json
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the latest release of every dependency, for all platforms.
constraints: | $(UV)
	$(UV) pip compile --quiet --universal --upgrade --no-header --no-annotate pyproject.toml \
		--all-extras --group dev --output-file constraints.txt

node_modules/.package-lock.json: package-lock.json
	npm ci --silent

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/created: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	touch $@

.venv/base.installed: pyproject.toml constraints.txt .venv/created | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/dev.installed: pyproject.toml constraints.txt .venv/created | $(UV)
	$(INSTALL) --editable '.[torch]' --group dev
	touch $@ .venv/base.installed
