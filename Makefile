PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
READY := $(VENV)/.ready
INTEGRATIONS := $(VENV)/.integrations
TYPED_CLIENTS := build/typed-clients
GUEST_VENV := build/guest/venv
GUEST_PYTHON := $(GUEST_VENV)/bin/python
GOLANGCI_VERSION := 2.12.2
GOLANGCI := build/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint

# A Go that came from PyPI lives in the virtual environment.
export PATH := $(BIN):$(PATH)

# The tests of the CRIU engine use the one that `make criu` has built, unless another is named.
export DELTABOX_CRIU ?= $(wildcard $(CURDIR)/build/criu/criu)

.PHONY: build bases criu guest-kernel guest-programs demo wheel clean lint lint-go lint-python format bench bench-kernel bench-vm
.PHONY: microvm verl-environment released help generate check check-go check-python check-conformance
.PHONY: test test-go test-python test-unprivileged test-released test-images test-verl test-guest test-kernel test-vm test-firecracker
.PHONY: clients-environment test-clients
.PHONY: test-6.1 test-kernels twin twin-6.1 conformance conformance-criu conformance-kernel conformance-firecracker

# Only the parts of `make check` are safe to make side by side.
ifeq ($(MAKECMDGOALS),check)
MAKEFLAGS += --jobs=4 --output-sync=target --keep-going
else
.NOTPARALLEL:
endif

build: $(READY) ## Set up .venv, and build the library and its programs
	$(BIN)/python hatch_build.py

help: ## List the main targets
	@awk -F ':.*## ' '/^[a-z0-9.-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

generate: $(READY) ## Write what is derived from the declaration of the API
	go run -trimpath ./golib/api/generate

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	DELTABOX_SKIP_NATIVE=1 $(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -c 'import hatch_build as b; print("" if b.has_recent_go() else b.GO_FROM_PYPI)' \
		| xargs --no-run-if-empty $(BIN)/pip install --quiet
	touch $@

# The frameworks that the tests and the type checker import.
$(INTEGRATIONS): $(READY)
	bash .ci/packages $(VENV) test-integrations
	touch $@

# The tests of container images start from these. It needs root.
bases:
	bash .ci/base

criu:
	bash .ci/criu

guest-kernel:
	$(PYTHON) -m guest.kernel

# Each store walks the calling Python's packages, which takes minutes in the guest unless they are few.
$(GUEST_VENV)/.ready: Makefile | $(READY)
	/usr/bin/python3 -m venv --without-pip $(GUEST_VENV)
	$(BIN)/pip --python $(GUEST_PYTHON) install --quiet cffi pytest pytest-timeout gunicorn lmdb 'psutil>=7.1' uv
	echo $(CURDIR)/python >$$(echo $(GUEST_VENV)/lib/python*/site-packages)/deltabox.pth
	touch $@

guest-programs: build $(GUEST_VENV)/.ready
	$(GUEST_PYTHON) -m compileall -q python/deltabox
	CGO_ENABLED=0 go test -trimpath -c -o build/guest/ ./golib/engine ./golib/procs/cgroup ./golib/microvm/pager
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -o build/guest/ ./golib/microvm/standin
	for name in walker collector; do \
		CGO_ENABLED=0 go build -trimpath -buildvcs=false -o build/guest/ python/tests/twin/programs/$$name.go || exit; done

demo: build ## Run the demo
	$(BIN)/deltabox demo

# Go's cache of results does not know of the programs that the tests start, hence -count=1.
# With -trimpath, the tests, the linter and the wheel share what Go has compiled.
# The linter vets.
GO_TEST := go test -trimpath -count=1 -timeout 10m -vet=off
GO_TESTED = $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)

# What `make check` runs of python/tests. It should take two minutes at most, and need no server.
CHECK_FILES := aio archives arguments checkpoints cli commands diff eviction file_entries files log persistence run run_code \
	skips store structure terminal threads
CHECK_CONFORMANCE := test_objects.py::test_kept test_processes.py::test_is_kept test_sockets.py::test_kept \
	test_file_behaviour.py test_terminals.py
# It runs all Go tests but these.
MODEL_GO_TESTS := TestSavedFilesSurviveMerging|TestCopiesEqualTheLiveView
SLOW_GO_TESTS := TestCRIU|$(MODEL_GO_TESTS)
# The frameworks bring plugins that are slow to import.
CHECK_PYTEST := PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest -p pytest_timeout --quiet -k 'not criu'

check: check-go check-python check-conformance lint ## Build, lint, and run the tests that matter most, in two minutes

check-go: build
	$(GO_TEST) -skip '^($(SLOW_GO_TESTS))$$' $(GO_TESTED)

check-python: build $(INTEGRATIONS)
	$(CHECK_PYTEST) $(CHECK_FILES:%=python/tests/test_%.py)

check-conformance: build $(INTEGRATIONS)
	$(CHECK_PYTEST) $(CHECK_CONFORMANCE:%=python/tests/conformance/%)

test: ## Run both suites; root runs them as the user nobody too
ifeq ($(shell id -u),0)
# Root runs the whole of both suites as an unprivileged user, and beside that what differs for root.
tests_with = $(shell grep -rlF --include='test_*.py' '$(1)' python/tests)
ROOT_TESTS = $(sort $(call tests_with,@needs_root) \
	$(patsubst %,python/tests/test_%.py,checkpoints criu hosts isolation network pip store) \
	$(patsubst %,python/tests/conformance/test_%.py,processes programs))
# Of these, root runs only the cases under CRIU, and CPython's test_sqlite3, which nobody's Python lacks.
ROOT_CASES = -k 'criu or (test_cpython.py and sqlite3)' $(filter-out $(ROOT_TESTS),$(call tests_with,require_criu)) \
	python/tests/twin/test_twins.py $(patsubst %,python/tests/conformance/test_%.py,cpython objects)
# These and Go's have their turn after root's, so that both halves take about as long.
LATER := python/tests/integrations python/tests/twin $(patsubst %,python/tests/test_%.py,identity install model)
# A shell starts background jobs with Ctrl-C ignored.
test: build
	mkdir -p build
	env --default-signal=INT,QUIT $(MAKE) -o build test-unprivileged SUITES=python EXTRA=test \
		PYTEST_ARGS='$(LATER:%=--ignore=%)' >build/unprivileged.log 2>&1 & \
	$(MAKE) -o build test-go test-python GO_ARGS="-skip '^($(MODEL_GO_TESTS))'" PYTEST_ARGS='$(ROOT_TESTS)' && \
	$(MAKE) -o build test-python PYTEST_ARGS="$(ROOT_CASES)" && \
	$(MAKE) -o build test-unprivileged RACE= PYTEST_ARGS='$(LATER)'; \
	own=$$?; wait $$!; other=$$?; cat build/unprivileged.log; exit $$((own | other))
else
test: test-go test-python
endif

# RACE=1 turns the race detector on. In root's `make test`, that is for root's own run, so that both builds are tested.
# By default the detector sleeps a second whenever a program ends.
export GORACE ?= atexit_sleep_ms=0
test-go: build ## Run all Go tests; RACE=1 looks for data races
	$(GO_TEST) $(if $(RACE),-race) $(GO_ARGS) $(GO_TESTED)

test-python: build $(INTEGRATIONS) ## Run all Python tests, or those that PYTEST_ARGS names
	$(BIN)/pytest $(PYTEST_ARGS)

# SUITES may be "go", "python" or both.
SUITES ?= go python
test-unprivileged: build
	SUITES='$(SUITES)' bash .ci/unprivileged $(PYTEST_ARGS)

# What these commits stored must open for ever. See docs/store.md.
RELEASE := 21eefe6
FIRST_SHIM := a64677a
released: $(READY)
	for commit in $(RELEASE) $(FIRST_SHIM); do bash .ci/released $$commit build/released-$$commit || exit; done

RELEASED_TESTS := $(patsubst %,python/tests/test_%.py,released image_layers new_kernel host_upgrades host_changes) \
	python/tests/integrations/test_langgraph_released.py -k release
test-released: export DELTABOX_RELEASED = $(CURDIR)/build/released-$(RELEASE)
test-released: build released $(INTEGRATIONS) ## Test that what the earlier release stored still opens
	$(BIN)/pytest $(RELEASED_TESTS) $(if $(filter 0,$(shell id -u)),-k 'release and not test_kernel_state') $(PYTEST_ARGS)
	if [ $$(id -u) = 0 ]; then SUITES=python bash .ci/unprivileged $(RELEASED_TESTS) $(PYTEST_ARGS); fi
	DELTABOX_RELEASED=$(CURDIR)/build/released-$(FIRST_SHIM) EXTRA=test SUITES=python \
		$(if $(filter 0,$(shell id -u)),bash .ci/unprivileged,$(BIN)/pytest) python/tests/test_released.py -k 'waiting or go_on and archive'

# Images as root, and as a user with subordinate ids. `make test` has a user with none. It needs root.
test-images: build bases
	$(BIN)/pytest python/tests/test_images.py
	SUBORDINATE=1 EXTRA=test SUITES=python bash .ci/unprivileged python/tests/test_images.py python/tests/test_users.py

# verl needs torch, and so has an environment of its own.
VERL_TESTS := $(addprefix python/tests/integrations/,test_verl.py test_verl_grading.py test_verl_v1.py test_torch.py)
verl-environment:
	bash .ci/verl

test-verl: build verl-environment
	if [ $$(id -u) = 0 ]; then SUITES=verl bash .ci/unprivileged $(VERL_TESTS); else bash .ci/verl -m pytest $(VERL_TESTS); fi

# So do Harbor, Inspect AI and E2B's JavaScript SDK. Their tests start from what `make bases` has made.
CLIENT_TESTS := python/tests/clients
clients-environment:
	bash .ci/clients

test-clients: build clients-environment ## Test with Inspect AI, Harbor and E2B's JavaScript SDK
	if [ $$(id -u) = 0 ]; then SUITES=clients bash .ci/unprivileged $(or $(PYTEST_ARGS),$(CLIENT_TESTS)); \
	else bash .ci/clients -m pytest $(or $(PYTEST_ARGS),$(CLIENT_TESTS)); fi

# What needs a delegated cgroup runs in a QEMU guest. See guest/README.md.
# Emulation is slow, so `make test` alone has the tests to which a cgroup makes no difference.
GUEST_TESTS ?= python/tests/test_limits.py -k 'not (disk or no_name or writing_on or output or keeps_its or heard_only)'
test-guest: guest-programs ## Test cgroups, in a QEMU guest
	$(GUEST_PYTHON) -m guest --timeout 420 guest/test-cgroups $(GUEST_TESTS)

# Most users have an older kernel than the machine that runs the other tests.
ON_6_1 = $(GUEST_PYTHON) -m guest --linux 6.1 --timeout $(1) guest/test-unprivileged
SAMPLE_ON_6_1 := python/tests/conformance/test_objects.py python/tests/test_identity.py \
	-k 'not criu and (test_kept and nameless or one_tick and rollback)'
test-6.1: guest-programs ## Run a sample of the tests on Linux 6.1, in a QEMU guest
	$(call ON_6_1,1800) --timeout 900 $(or $(PYTEST_ARGS),$(SAMPLE_ON_6_1))

# A stored checkpoint goes from one kernel to another, and back. FIXTURES names kernel objects to take along.
test-kernels: guest-programs ## Test that stored processes outlive a change of kernel, in QEMU guests
	guest/test-kernels $(GUEST_PYTHON) $(FIXTURES)

# All of the twin suite, of which `make test` runs a sample.
twin: build ## Compare real programs with and without rollbacks, at length
	$(BIN)/pytest python/tests/twin --twin=all $(PYTEST_ARGS)

twin-6.1: guest-programs
	$(call ON_6_1,28800) --timeout 3600 python/tests/twin --twin=all $(PYTEST_ARGS)

# The patch to overlayfs is loaded only in the guest. See docs/kernel.md.
test-kernel: guest-programs ## Test the patch to overlayfs, in a QEMU guest
	$(GUEST_PYTHON) -m kernel test
	$(GUEST_PYTHON) -m kernel run DISKS=xfs GO_TESTS=TestLocalDrivers/state/^back kernel/tests/engine python/tests/test_deltafs.py

# Under emulation a build with gcc outlasts the usual limit on a test.
ON_DELTAFS := $(patsubst %,python/tests/test_%.py,deltafs checkpoints diff) python/tests/conformance
conformance-kernel: guest-programs
	$(GUEST_PYTHON) -m kernel run --timeout 14400 $(GUEST_ENV) kernel/tests/engine --timeout 1800 $(or $(PYTEST_ARGS),$(ON_DELTAFS))

bench-kernel: guest-programs
	$(GUEST_PYTHON) -m kernel run --timeout 3600 python -m bench.drivers /mnt/ext4 /mnt/xfs

# Prints the name of the base. See docs/microvm.md.
microvm: build
	kernel=$$($(PYTHON) -m kernel build --kernel guest) && \
	$(or $(FOR_PYTHON),$(BIN)/python) -m deltabox guest --kernel "$${kernel%/arch/*}/vmlinux" $(if $(IMAGE),--image '$(IMAGE)')

# The page server, and the agent over the kernel's vsock.
test-vm: guest-programs
	$(GUEST_PYTHON) -m guest guest/test-vm

# Real microVMs, nested in the guest. It needs Firecracker, and takes an hour or more.
test-firecracker: export DELTABOX_GUEST = $(CURDIR)/build/microvm
test-firecracker: guest-programs
	$(MAKE) -o build microvm FOR_PYTHON=$(GUEST_PYTHON)
	guest/test-firecracker $(or $(PYTEST_ARGS),python/tests/test_microvm.py python/tests/test_microvm_forks.py -k 'not stand')

IN_MICROVM := $(patsubst %,python/tests/conformance/test_%.py,file_behaviour objects processes programs sockets terminals)
# The injected failures start hosts of their own, which would use no microVM.
conformance-firecracker:
	$(MAKE) test-firecracker PYTEST_ARGS="--microvm firecracker -k 'not (criu or that_fails)' $(IN_MICROVM)"

bench-vm: $(READY)
	go run ./bench/restore $(BENCH_ARGS)

conformance: build ## Run CPython's regression tests with and without rollbacks
	$(BIN)/python python/tests/conformance/cpython_suite.py $(CONFORMANCE_ARGS)

# All of both suites under CRIU, of which `make test` runs a sample.
conformance-criu: build
	DELTABOX_CONFORMANCE=all $(GO_TEST) -run TestCRIU ./golib/engine
	DELTABOX_CONFORMANCE=all $(BIN)/pytest -k criu $(PYTEST_ARGS)

lint: lint-go lint-python ## Lint Go and Python, and check Python's types

lint-go: $(GOLANGCI)
	GOFLAGS="$$(go env GOFLAGS) -trimpath" GOLANGCI_LINT_CACHE=$(CURDIR)/build/golangci-cache $(GOLANGCI) run ./...

# mypy only reads these, so any Python will do, and they need not have what they depend on.
$(TYPED_CLIENTS)/.ready: Makefile | $(READY)
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --no-compile --ignore-requires-python --target $(@D) 'harbor==0.26.*' 'inspect-ai==0.3.*'
	touch $@

lint-python: $(INTEGRATIONS) $(TYPED_CLIENTS)/.ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=$(TYPED_CLIENTS) $(BIN)/mypy

format: $(READY) $(GOLANGCI) ## Format Go and Python
	$(GOLANGCI) fmt ./...
	$(BIN)/ruff format

# conda-forge has it ready made; compiling it takes minutes.
$(GOLANGCI): | $(READY)
	{ command -v micromamba >/dev/null && micromamba create --yes --quiet --no-deps --channel conda-forge \
		--prefix $(abspath $(@D)/..) golangci-lint=$(GOLANGCI_VERSION); } \
	|| GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

bench: build $(INTEGRATIONS) ## Run the benchmarks
	$(BIN)/python -m bench $(BENCH_ARGS)

wheel: $(READY) ## Build the wheel and the source archive in dist/
	$(BIN)/python -m build

clean: ## Remove what was built, but not .venv
	rm -rf build dist python/deltabox/_native
