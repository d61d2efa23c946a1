BIN := .venv/bin
# uv provides the interpreter of .python-version. If uv is not on PATH, pip installs it into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo workbench tutorial test test-end-to-end lint benchmarks pins pose-environment

demo: .venv/installed
	$(BIN)/neurosym-har demo

workbench: .venv/installed-web | demo/model.nhar
	$(BIN)/neurosym-har workbench demo/model.nhar demo/test.csv --rules demo/rules.pl

demo/model.nhar: | .venv/installed-web
	$(BIN)/neurosym-har demo

tutorial: tutorial.ipynb

# The page without its printed results, since a notebook computes its own.
# An existing notebook is not replaced: it may hold your edits.
tutorial.ipynb: | .venv/installed-notebook
	sed -e '/^```text$$/,/^```$$/d' -e '/^!\[/d' -e 's|](|](docs/|g' docs/tutorial.md \
		| $(BIN)/jupytext --quiet --from md --to ipynb --set-kernel python3 --output $@

test: .venv/installed-dev
	$(PYTEST) -m 'not end_to_end'

test-end-to-end: .venv/installed-dev
	$(PYTEST) -m end_to_end

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks $(NAMES)

# MediaPipe's environment, which `neurosym-har pose --install` also creates.
pose-environment: .venv/installed
	$(BIN)/python -c 'from neurosym_har.pose.estimator import install_environment; install_environment()'

pins: | $(UV)
	$(UV) pip compile setup.cfg --quiet --upgrade --all-extras --universal --no-annotate \
		--python-version $$(cat .python-version) --custom-compile-command 'make pins' --output-file constraints.txt

.uv/bin/uv:
	python3 -m pip install --quiet --target .uv uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: setup.cfg constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) .
	touch $@

.venv/installed-%: setup.cfg constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) ".[$*]"
	touch $@ .venv/installed
