# `make help` lists the targets.
PYTHON ?= python3
VENV ?= .venv
OLDEST_VENV ?= .venv-oldest
# How packages get into an environment, whose interpreter is $(1).
INSTALL ?= $(1) -m pip install --quiet

TOOLS := pytest expecttest build hatchling matplotlib mpi4py nvidia-cuda-nvrtc-cu11==11.8.89
# This torchft imports a name that later versions of OpenTelemetry lack.
TORCHFT := torchft==0.2.0 opentelemetry-sdk==1.39.1
LIBRARY := python/gompi/libgompi.so
NCCL_STAND_IN := python/gompi/libnccl.so.2
# `make lint` vets.
GO_TEST := go test -vet=off
export PATH := $(abspath $(VENV))/bin:$(PATH)
# With these flags everything shares the wheel's compiled packages.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -buildmode=pie
RACE := -race -buildmode=default
# go-nvml wraps functions that its own header marks as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: help demo test test-go test-large test-membership test-libfabric test-verbs race-build test-python test-oldest test-upstream test-frameworks test-mpi4py lint lint-go lint-python generate chaos bench bench-network bench-libfabric gpu-test gpu-bench wheel portable-wheel library clean

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 16

demo: library ## train a small transformer with DDP on two ranks
	$(VENV)/bin/python examples/demo/train.py

test: test-go test-python ## the tests that need no GPU, except the largest

# Under the race detector, -short leaves out what is merely large. The second run and test-large
# have those, a package at a time: ranks that poll a simulated GPU crawl beside a test that computes.
FULL_SIZE := $(GO_TEST) -p 1 ./internal/planning/algo ./tests/conformance ./tests/streams

test-go: $(VENV)/.tools
	GOMPI_TEST_PYTHON=$(abspath $(VENV))/bin/python $(GO_TEST) $(RACE) -short ./...
	$(FULL_SIZE) -run 'UpTo64Ranks|At1024Ranks|(Host|Device)Memory$$|Staging|Windows'
	CGO_ENABLED=0 $(GO_TEST) ./pg ./internal/link/ofi/libfabric

test-large: ## 4,096 simulated ranks, and messages of 1 to 4 GiB
	$(FULL_SIZE) -run 'At4096Ranks|FourGiB|Gigabyte|Hierarchical'

test-libfabric: ## all conformance and fault tests, with libfabric's tcp provider between hosts
	GOMPI_TRANSPORT=shm+ofi FI_PROVIDER=tcp $(GO_TEST) -count 1 -p 1 -short -timeout 30m ./internal/link/ofi/... ./tests/conformance ./tests/faults

test-verbs: ## the libfabric tests on real verbs, in a QEMU guest with Soft-RoCE
	$(GO_TEST) -c -o build/verbs/ ./internal/link/ofi ./tests/conformance ./tests/faults
	scripts/soft-roce.sh 'export GOMPI_TEST_PROVIDER=verbs FI_PROVIDER=verbs; cd build/verbs; failed=0; \
	  ./ofi.test -test.v -test.run /real -test.skip "ManyPeers|Forked|Loopback" || failed=1; \
	  ./conformance.test -test.v -test.short -test.run LibfabricOnHostMemory//real || failed=1; \
	  ./faults.test -test.v -test.parallel 1 -test.run LibfabricKeepsThePromises/real || failed=1; exit $$failed'

race-build:
	go build $(RACE) ./...

test-python: library $(VENV)/.tools
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadfile
	$(VENV)/bin/python tests/python/pytorch/upstream_suite.py --quick

test-oldest: library $(OLDEST_VENV)/.ready ## the quick PyTorch tests on the oldest torch
	$(OLDEST_VENV)/bin/python -m pytest -q -m every_torch tests/python/pytorch
	$(OLDEST_VENV)/bin/python tests/python/pytorch/upstream_suite.py --quick

test-upstream: library $(VENV)/.tools $(OLDEST_VENV)/.ready ## PyTorch's own suite, on the newest torch and the oldest
	$(VENV)/bin/python tests/python/pytorch/upstream_suite.py
	$(OLDEST_VENV)/bin/python tests/python/pytorch/upstream_suite.py

test-frameworks: library $(VENV)/.tools ## Trainer, Accelerate and Lightning under `gompi as gloo`; downloads a small model
	$(call INSTALL,$(VENV)/bin/python) transformers accelerate lightning
	go build -o $(VENV)/bin/gompi ./cmd/gompi
	$(VENV)/bin/python -m pytest -q tests/frameworks

test-mpi4py: library $(VENV)/.tools ## mpi4py's own tests under `gompi as mpi4py`; downloads its source
	go build -o build/gompi ./cmd/gompi
	PATH="$(abspath $(VENV))/bin:$$PATH" python tests/python/mpi/upstream_suite.py

lint: lint-go lint-python ## golangci-lint, which must be on PATH, ruff and mypy

# Cached findings and cgo output name the files of the clone that made them, and -trimpath lets
# clones collide. -D changes nothing here but the cache keys of this clone's own packages.
lint-go: export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache
lint-go: GOFLAGS += -gcflags=./...=-D=clone$(firstword $(shell pwd | cksum))
lint-go:
	golangci-lint run ./...
	cd proto/generate && golangci-lint run ./...
	cd internal/data/reduce/gen && golangci-lint run ./...

lint-python: $(VENV)/.linters
	ruff check .
	ruff format --check .
	mypy

generate: $(VENV)/.tools ## rebuild the protobuf code, the assembly and the PTX
	go generate ./...

test-membership: ## a million simulated schedules of faults, and the bugs that they must find
	go test ./internal/membership -timeout 0 -schedules 1000000 -plant

chaos: ## 1,000 jobs with random faults, then a million collectives
	go run ./tests/chaos -jobs 1000
	go run ./tests/chaos -soak

bench: library $(VENV)/.tools ## compare with Gloo, Open MPI and MPICH
	$(VENV)/bin/python benchmarks/cpu.py

bench-network: library $(VENV)/.tools ## compare with Gloo and Open MPI between network namespaces, as root
	$(VENV)/bin/python benchmarks/network.py

bench-libfabric: ## compare the libfabric link with a bare libfabric loop
	$(PYTHON) benchmarks/libfabric.py

gpu-test: library $(VENV)/.tools ## all tests that need a GPU
	scripts/gpu-pack.sh
	scripts/gpu-test.sh

gpu-bench: library $(VENV)/.tools ## compare with NCCL and Gloo on a GPU
	scripts/gpu-pack.sh
	scripts/gpu-bench.sh

wheel: $(VENV)/.tools ## a wheel and an sdist in dist/
	$(VENV)/bin/python -m build

portable-wheel: $(VENV)/.tools ## a wheel for glibc 2.28 and later, tried in a root with that glibc; needs micromamba
	PYTHON=$(VENV)/bin/python scripts/portable-wheel.sh

library: $(LIBRARY) $(NCCL_STAND_IN)

$(NCCL_STAND_IN): cabi/gompi.h $(wildcard nccl/*) | $(VENV)/.ready
	@mkdir -p build
	nccl/build.sh build/libnccl.so.2
	@install build/libnccl.so.2 $@

# Go would find nothing to do too, but only after running cgo on go-nvml again.
$(LIBRARY): go.mod $(shell find backend cabi internal pg proto work -type f) | $(VENV)/.ready
	go build -buildvcs=false -ldflags='-s -w' -buildmode=c-shared -o build/libgompi.so ./cabi
	@install build/libgompi.so $@

$(VENV)/.ready: pyproject.toml
	@echo "Installing PyTorch and gompi into $(VENV); the first time takes a few minutes."
	$(PYTHON) -m venv $(VENV)
	$(call INSTALL,$(VENV)/bin/python) torch numpy -e .
	@touch $@

$(VENV)/.tools: $(VENV)/.ready Makefile
	$(call INSTALL,$(VENV)/bin/python) $(TOOLS) pytest-xdist $(TORCHFT)
	@touch $@

$(VENV)/.linters: $(VENV)/.tools
	$(call INSTALL,$(VENV)/bin/python) ruff==0.17.8 mypy==2.5.0
	@touch $@

$(OLDEST_VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(call INSTALL,$(OLDEST_VENV)/bin/python) torch==2.10.0 numpy pytest expecttest -e .
	@touch $@

clean:
	rm -rf build dist $(LIBRARY) $(NCCL_STAND_IN) $(VENV) $(OLDEST_VENV)
