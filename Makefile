PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
QUICK_TESTS := tests/cli --ignore tests/cli/test_book.py \
	tests/analysis/exact/test_solution.py tests/world/test_gym.py \
	tests/terminal/test_driver.py tests/terminal/test_capabilities.py tests/test_tutorial.py

# Many tests start the program, and each would compile its source afresh.
unexport PYTHONDONTWRITEBYTECODE

# Exits with the reason why an interpreter is unsuitable. Python 2 must be able to parse it.
define CHECK_PYTHON
import platform, sys
name = "%s (Python %s)" % (sys.executable, platform.python_version())
advice = "choose another interpreter, as in: make run PYTHON=python3.12"
if sys.version_info < (3, 11):
    sys.exit("tdtui needs Python 3.11 or newer, not %s. Please %s" % (name, advice))
try:
    import ensurepip
except ImportError:
    sys.exit(
        "%s has no ensurepip module, which a virtual environment needs. "
        "Install python3-venv (Debian, Ubuntu), or %s" % (name, advice)
    )
endef
export CHECK_PYTHON

.PHONY: run check check-oldest bench screenshots

run: $(VENV)/installed
	@$(BIN)/tdtui $(ARGS)

check: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --dist worksteal

# The tests that lean hardest on the libraries, with each at the lowest version that is declared.
check-oldest: $(OLDEST)/installed
	NUMBA_CACHE_DIR=$(CURDIR)/$(OLDEST)/numba $(OLDEST)/bin/pytest -q -n auto $(QUICK_TESTS)

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: $(VENV)/installed-dev
	$(BIN)/python docs/screenshots.py

# Until an installation has succeeded, the environment may be left over from a failed attempt.
# It then gets a new interpreter, unless it is a working environment that the user created.
ifeq ($(and $(wildcard $(VENV)/installed*),$(realpath $(BIN)/python)),)
.PHONY: $(BIN)/python
$(BIN)/python:
	@if [ -e $(VENV)/created-by-make ] || \
		! { $@ -c "$$CHECK_PYTHON" && $@ -c "import pip"; } 2>/dev/null; then \
		$(PYTHON) -c "$$CHECK_PYTHON" && \
		rm -f $(BIN)/python* $(VENV)/installed* && \
		$(PYTHON) -m venv $(VENV) && \
		touch $(VENV)/created-by-make; \
	fi
endif

$(VENV)/installed: pyproject.toml $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-%: pyproject.toml $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	@touch $@

$(OLDEST)/installed: pyproject.toml
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -n 's/.*"\([a-z][a-z]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(OLDEST)/versions.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --editable '.[test]' -r $(OLDEST)/versions.txt
	@touch $@
