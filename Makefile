PYTHON ?= python3
INSTALL = -m pip install --quiet --disable-pip-version-check
# Model servers and Flower pin their own FastAPI, so each gets an environment of its own.
SERVERS = .servers/mlflow/installed .servers/kserve/installed .servers/flower/installed

.PHONY: demo test servers lint lock

demo: .venv/installed
	.venv/bin/python examples/demo.py

# Two processes of one thread each. Tests of what forks set their own number of threads.
test: .venv/installed-dev $(SERVERS)
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

servers: $(SERVERS)

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Records what .venv holds. Upgrade packages there first.
lock: .venv/installed-dev
	sed -i '2,$$d' constraints.txt
	.venv/bin/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' >> constraints.txt

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit("Seepage needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(INSTALL) --constraint constraints.txt --editable '.[all]'
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed

.servers/%/installed: tests/servers/%.txt
	$(PYTHON) -m venv --clear .servers/$*
	.servers/$*/bin/python $(INSTALL) --no-compile --requirement $<
	touch $@
