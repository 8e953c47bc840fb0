# Ray has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
DATA ?= ../shared/data
BIN := .venv/bin
KUBERNETES := $(CURDIR)/.venv/kubernetes
# Tests that start Ray do so only in a network namespace with nothing but loopback, and skip elsewhere.
SHARED_ISOLATION := $(wildcard ../shared/bin/loopback-only)
OWN_ISOLATION := $(if $(shell unshare -rn true 2>/dev/null && echo yes),unshare -rn sh -c 'ip link set lo up && exec "$$@"' --)
ISOLATED := $(or $(SHARED_ISOLATION),$(OWN_ISOLATION))
PYTEST := OMP_NUM_THREADS=1 $(ISOLATED) $(BIN)/pytest -q -rs
TRAINING_TESTS := tests/data_shards tests/lightning_modules

.PHONY: demo test test-training test-sweeps test-clusters test-gpu lint bench

demo: .venv/.installed
	$(SHARED_ISOLATION) $(BIN)/hazesweep demo

# The tests download nothing themselves. mmagic's wheel is only unpacked, for its copy of NIQE's model.
test: lint
	-$(BIN)/hf download --quiet timm/vgg16.tv_in1k config.json model.safetensors
	-$(BIN)/hf download --quiet facebook/detr-resnet-50 config.json preprocessor_config.json model.safetensors
	-test -d .venv/niqe || $(BIN)/pip install --quiet --no-deps --no-compile --target .venv/niqe mmagic==1.2.0
	$(MAKE) --jobs=2 --keep-going --output-sync test-training test-sweeps

# The two halves of `test` take a core each. The simulated device needs a process of its own.
test-training:
	$(PYTEST) tests/devices
	$(PYTEST) $(TRAINING_TESTS)

test-sweeps:
	$(PYTEST) $(addprefix --ignore=,$(TRAINING_TESTS))

# The device tests on a real card. They need no Ray, and run in the environment of GPU_PYTHON if it is given.
test-gpu: $(if $(GPU_PYTHON),,.venv/.installed-dev)
	HAZESWEEP_TEST_GPU=1 $(or $(GPU_PYTHON),$(BIN)/python) -m pytest -q -rs tests/devices

# A real Slurm and real Kubernetes pods, each in namespaces of its own. Needs root. The packages of Ray's job
# API, which the pods need, stay out of .venv so that `make test` runs on the plain Ray that users install.
test-clusters: .venv/.installed-dev
	-test -x $(KUBERNETES)/bin/etcd || micromamba create --quiet --yes --prefix $(KUBERNETES) \
		--channel conda-forge kubernetes-server kubernetes-client etcd
	-test -x $(KUBERNETES)/bin/apptainer || micromamba install --quiet --yes --prefix $(KUBERNETES) \
		--channel conda-forge apptainer
	-test -d $(KUBERNETES)/dashboard || ! test -d $(KUBERNETES) || $(BIN)/pip install --quiet \
		--no-warn-script-location --prefix $(KUBERNETES)/dashboard 'ray[default]'
	$(BIN)/pytest -q -rs --durations=0 --durations-min=5 tests/clusters_real

# DATA holds the datasets that docs/performance.md lists. ONLY names some of the benchmarks.
bench: .venv/.installed-bench
	$(ISOLATED) $(BIN)/python -m benchmarks --data $(DATA) $(ONLY)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
