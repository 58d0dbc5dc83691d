# Each target sets up what it needs. Only Python 3.11 or later, and make, are assumed.
PYTHON ?= python3
VENV ?= .venv
PINS ?=
BIN = $(VENV)/bin
PEERS = .venv-peers
FLOORS ?= .venv-floors
TESTS ?= -m 'not slow'
# Idle BLAS threads would spin on the cores that the other test processes need.
BRIEF_SPIN = OPENBLAS_THREAD_TIMEOUT=4
# These two variables can hold OpenBLAS to an old, slow kernel.
TIMED = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PEERS)/bin/python

.PHONY: demo test test-all lint pytest floors reports notebooks accuracy calibration bench

demo: $(VENV)/.product
	mkdir -p build
	$(BIN)/probreg report "foodexp ~ income" examples/data/engel.csv --diagnose -o build/engel.html

test: lint pytest

test-all: TESTS =
test-all: test

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(VENV)/.dev
	$(BRIEF_SPIN) $(BIN)/pytest -q -n auto $(TESTS)

# Run the README with each dependency at its lower bound. PYTHON should be 3.11.
floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/pip install -q uv
	$(FLOORS)/bin/uv pip install -q -p $(FLOORS) --resolution lowest-direct -e ".[dask]"
	$(FLOORS)/bin/pip install -q pytest pytest-xdist
	$(FLOORS)/bin/pytest -q tests/test_docs.py -k readme

reports: $(VENV)/.product
	$(BIN)/probreg report "foodexp ~ income" examples/data/engel.csv -o reports/engel.html \
		--title "Food spending and income" --focus income \
		--label "foodexp=Food spending (francs)" --label "income=Income (francs)"
	$(BIN)/probreg report "log(invest) ~ log(value) + log(capital) | firm + year" examples/data/grunfeld.csv \
		--cluster firm -o reports/grunfeld.html \
		--title "Investment by eleven firms" --focus value --label "invest=Investment (million dollars)" \
		--label "value=Market value (million dollars)" --label "capital=Capital stock (million dollars)"
	$(BIN)/probreg report "score ~ hours + tutoring + (1 + hours | school)" examples/data/schools.csv \
		-o reports/schools.html --title "Tutoring in 24 simulated schools" --focus tutoring --focus hours \
		--label "score=Test score (points)" --label "hours=Study time (hours)" --label "tutoring=Tutoring"
	$(BIN)/probreg report "totemp ~ ." examples/data/longley.csv --method ridge --penalty 1se \
		-o reports/longley.html --title "Employment, by ridge regression"

notebooks: $(VENV)/.dev
	$(BIN)/python examples/pictures.py
	$(BIN)/pip install -q nbconvert ipykernel
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False examples/*.ipynb

accuracy: $(VENV)/.product
	$(BIN)/python benchmarks/accuracy.py

calibration: $(VENV)/.product
	$(BIN)/python benchmarks/levels.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/causes.py
	$(BIN)/python benchmarks/placebo.py 40
	$(BIN)/python benchmarks/placebo.py
	$(BIN)/python benchmarks/mixed_peaks.py
	$(BIN)/python benchmarks/correlated_coverage.py
	$(BIN)/python benchmarks/resistant_coverage.py
	$(BIN)/python benchmarks/series.py hac 1000
	$(BIN)/python benchmarks/series.py forecasts 1000
	$(BIN)/python benchmarks/simultaneous.py
	$(BIN)/python benchmarks/surveys.py
	$(BIN)/python benchmarks/permutation_size.py
	$(BIN)/python benchmarks/inversion_coverage.py
	$(BIN)/python benchmarks/held_out.py
	$(BIN)/python benchmarks/posterior_calibration.py
	$(BIN)/python benchmarks/prior_sensitivity.py
	$(BIN)/python benchmarks/hierarchical_calibration.py
	$(BIN)/python benchmarks/correlated_calibration.py
	$(BIN)/python benchmarks/predictive_totals.py
	$(BIN)/python benchmarks/bounded_calibration.py

# The peers have their own environment: Bambi's dependencies can break PyMC 5's import.
bench: $(PEERS)/.peers
	$(PEERS)/bin/pip install -q --force-reinstall --no-deps .
	$(TIMED) benchmarks/speed.py
	$(TIMED) benchmarks/shapes.py
	$(TIMED) benchmarks/groups.py
	$(TIMED) benchmarks/correlated.py
	$(TIMED) benchmarks/resistant.py
	$(TIMED) benchmarks/permutation.py
	$(TIMED) benchmarks/each.py
	$(TIMED) benchmarks/posterior_speed.py
	$(TIMED) benchmarks/workflow.py
	$(TIMED) benchmarks/large.py
	$(TIMED) benchmarks/memory.py
	$(TIMED) benchmarks/calls.py

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile -e ".[dev]" $(PINS)
	touch $@ $(VENV)/.product

$(PEERS)/.peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q . -r benchmarks/requirements.txt
	touch $@
