PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A file stays with one worker, so that its tests share what they build.
PYTEST := -m pytest -n 2 --dist loadfile --no-loadscope-reorder -rsfE
export DAGSTER_DISABLE_TELEMETRY := 1
# Or each process that a test starts would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

# DuckDB makes many small allocations for each query, and this saves a tenth of the tests' time.
test test-slow test-lowest: export GLIBC_TUNABLES := glibc.malloc.tcache_count=4096:glibc.malloc.top_pad=0x4000000

.PHONY: demo ui test test-slow test-lowest lint soak bench screenshots

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# uv installs the many development packages minutes sooner than pip does.
$(VENV)/.dev-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --constraint constraints.txt --editable ".[dev]"
	touch $(VENV)/.installed $@

# The oldest versions that pyproject.toml allows.
$(VENV)-lowest/.installed: constraints-lowest.txt $(VENV)/.dev-installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --constraint constraints-lowest.txt --editable ".[test]"
	touch $@

# dbt's own counts are compared with ours. It needs other versions than we do.
$(VENV)-dbt/.installed: $(VENV)/.dev-installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) "dbt-core==1.11.*" dbt-duckdb
	touch $@

demo: $(VENV)/.installed
	$(BIN)/cityflow-dq demo

ui: $(VENV)/.installed
	$(BIN)/cityflow-dq ui --home cityflow_demo

test: $(VENV)/.dev-installed
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev-installed $(VENV)-dbt/.installed
	CITYFLOW_TEST_DBT=$(abspath $(VENV)-dbt/bin/dbt) $(BIN)/python $(PYTEST) -m slow

test-lowest: $(VENV)-lowest/.installed
	$(VENV)-lowest/bin/python $(PYTEST) -m "not slow"

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

soak: $(VENV)/.dev-installed
	CITYFLOW_TEST_KILLS=200 $(BIN)/python -m pytest -n 2 -rsfE cityflow_dq_tests/safety cityflow_dq_tests/connectors/test_bucket_home.py

bench: $(VENV)/.dev-installed
	$(BIN)/python -m benchmarks.speed

screenshots: $(VENV)/.dev-installed
	$(BIN)/python docs/screenshots.py
