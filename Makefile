# Needs only make and Python 3.15. Without uv on the PATH, one is installed in .tools.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked --all-extras
# Without bytecode, every process that the tests start would compile Django again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test lint bench

run: | $(UV)
	@$(RUN) --no-dev muniment serve --demo $(if $(PORT),--port $(PORT))

install: | $(UV)
	$(UV) sync --locked --all-extras

# Tests often wait for a server, so even two cores are best filled by three processes.
test: | $(UV)
	$(RUN) pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: | $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

bench: | $(UV)
	$(RUN) --with-requirements benchmarks/peers.txt python -m benchmarks $(ARGS)

# Some systems' Python has venv but no pip, and some the reverse.
.tools/bin/uv:
	$(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet uv \
		|| $(PYTHON) -m pip install --quiet --upgrade --target .tools uv
