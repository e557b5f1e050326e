GOLANGCI_VERSION := 2.12.2
GOLANGCI := $(CURDIR)/.tools/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
CONTROLLER_GEN_VERSION := 0.23.0
CONTROLLER_GEN := $(CURDIR)/.tools/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
MODULES := . e2e release controller
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
IMAGE ?= shutdownproxy:dev
# Not taken from the environment, where other tools set it to words such as x86_64.
ARCH :=
CONTROLLER_IMAGE ?= shutdownproxy-controller:dev
LDFLAGS := -s -w -X github.com/shutdownproxy/shutdownproxy/internal/cli.version=$(VERSION)
# The race detector needs cgo and a C compiler.
RACE := $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)
# A test that is slow, or that depends on real time, skips itself under -short. e2e-full leaves the flag out.
TIER := -short
# Each set of flags compiles every dependency again, so all but the race detector share those of a release.
AS_RELEASED := export CGO_ENABLED=0 GOFLAGS=-trimpath
IN_CONTROLLER := cd controller && $(AS_RELEASED)
IN_E2E := cd e2e && $(AS_RELEASED)
# lint vets the code; doing it in each test too would analyse every dependency again.
GO_TEST := go test -vet=off
# Tests mostly wait, so many run at once, but only after all are compiled: a compiler would starve those that have begun.
COMPILE_TESTS := go list -test -export -deps

.PHONY: build install test lint generate check-generated demo e2e e2e-compile e2e-programs knative-compile full-waiting full-compiling e2e-cluster e2e-knative e2e-istio e2e-full bench bench-start bench-controller soak seeds seeds-relay seeds-watch fuzz image dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/shutdownproxy ./cmd/shutdownproxy

install:
	CGO_ENABLED=0 go install -trimpath -ldflags '$(LDFLAGS)' ./cmd/shutdownproxy

# internal/manifest starts no goroutine, and the race detector makes its exhaustive tests ten times slower.
RACE_TESTED = $$(go list ./... | grep -v /internal/manifest)
test:
	$(COMPILE_TESTS) $(RACE) $(RACE_TESTED) >/dev/null
	$(AS_RELEASED) && go build ./cmd/... ./examples/...
	$(GO_TEST) $(TIER) $(RACE) $(if $(TIER),-p 6 -parallel 16,-p 2) $(RACE_TESTED)
	$(AS_RELEASED) && $(GO_TEST) $(TIER) ./internal/manifest/...
	cd release && $(AS_RELEASED) && $(GO_TEST) ./...
	$(IN_CONTROLLER) && $(GO_TEST) ./...

# Its cached findings name files by absolute path. Another checkout's would be judged by that one's nolint comments, or by none.
lint: export GOLANGCI_LINT_CACHE = $(dir $(shell go env GOCACHE))golangci-lint-by-checkout$(CURDIR)
lint: $(GOLANGCI) check-generated
	$(AS_RELEASED) && for module in $(MODULES); do (cd $$module && nice go vet ./... && nice $(GOLANGCI) run ./...) || exit; done
	$(AS_RELEASED) && GOOS=darwin nice go vet ./cmd/...

# conda-forge's build takes seconds to install; compiling the same version takes minutes.
$(GOLANGCI):
	micromamba create -y -q -p $(dir $(@D)) -c conda-forge golangci-lint=$(GOLANGCI_VERSION) 2>/dev/null || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

# The DrainReport's CRD and deep copies come from its Go types, and the reference from the code's comments and --help.
REFERENCE = $(IN_E2E) && go run ./reference ..
GENERATE = $(IN_CONTROLLER) && $(CONTROLLER_GEN) paths=./internal/api
CRD := $(CURDIR)/charts/shutdownproxy/crds/drainreport.yaml
DEEP_COPIES := $(CURDIR)/controller/internal/api/zz_generated.deepcopy.go
generate: $(CONTROLLER_GEN)
	$(GENERATE) object
	$(GENERATE) crd output:stdout >$(CRD).new && mv $(CRD).new $(CRD)
	$(REFERENCE) >../docs/reference.md.new && mv ../docs/reference.md.new ../docs/reference.md

check-generated: $(CONTROLLER_GEN)
	$(REFERENCE) | diff ../docs/reference.md - || { echo 'docs/reference.md is out of date: run make generate'; exit 1; }
	$(GENERATE) object output:stdout | diff $(DEEP_COPIES) - && $(CONTROLLER_GEN) paths=./internal/api crd output:stdout | diff $(CRD) - || \
		{ echo 'The generated files are out of date: run make generate'; exit 1; }

# As a tool in the controller's go.mod, it would raise the versions that the controller is built with.
$(CONTROLLER_GEN):
	$(IN_CONTROLLER) && GOBIN=$(@D) go install sigs.k8s.io/controller-tools/cmd/controller-gen@v$(CONTROLLER_GEN_VERSION)

demo: build
	CGO_ENABLED=0 go build -trimpath -o bin/app ./examples/app
	CGO_ENABLED=0 go run -trimpath ./examples/demo bin/shutdownproxy bin/app

# e2e and e2e-cluster leave out what tier.FullOnly marks. In full, the busy suites each need both cores.
BUSY_SUITES := ./protocols ./apps
OTHER_SUITES = $$(go list ./... | grep -Ev '/e2e/(protocols$$|apps$$|(kubernetes|knative|soak)(/|$$))')
RUN_SUITES = $(GO_TEST) $(TIER) -count=1 -timeout 30m
e2e: e2e-programs e2e-compile
ifdef TIER
	$(IN_E2E) && $(RUN_SUITES) -p 4 $(BUSY_SUITES) $(OTHER_SUITES)
else
	$(IN_E2E) && { $(RUN_SUITES) -p 1 $(BUSY_SUITES); busy=$$?; $(RUN_SUITES) -p 3 $(OTHER_SUITES) && exit $$busy; }
endif

# The suites, and the programs that they build.
e2e-compile:
	$(AS_RELEASED) && nice go build ./...
	$(IN_E2E) && nice $(COMPILE_TESTS) ./... >/dev/null

e2e-programs:
	e2e/install-programs curl gunicorn haproxy nginx node npm prometheus promtool h2load redis-server

e2e-cluster:
	$(IN_E2E) && $(GO_TEST) $(TIER) -count=1 -timeout 90m $(if $(TIER),,-p 1) -v ./kubernetes/...

# The first run builds Knative, which e2e/knative/serving pins. That module has no code to lint.
knative-compile:
	cd e2e/knative/serving && $(AS_RELEASED) && nice -n 19 go build -p 1 tool

e2e-knative:
	e2e/install-programs wrk
	$(IN_E2E) && $(GO_TEST) -count=1 -timeout 60m -v ./knative

# Istio takes minutes to build, so this module is vetted by its test, and not by lint.
e2e-istio:
	cd e2e/istio && $(AS_RELEASED) && nice -n 19 go test -p 1 -count=1 -timeout 30m ./...

# Knative and Istio take many minutes to compile, so they use the CPU that the waiting suites leave.
# Knative's own tests time a cold start and saturate the node, so they come last and alone.
e2e-full:
	$(MAKE) -k -j2 full-waiting full-compiling; first=$$?; $(MAKE) timed-e2e-knative && exit $$first

full-waiting:
	$(MAKE) -k -j1 TIER= timed-test timed-e2e timed-e2e-cluster

full-compiling:
	$(MAKE) -k -j1 timed-knative-compile timed-e2e-istio

# BESIDE=REVISION also measures that revision's program, in the same rounds.
bench: build
	$(if $(BESIDE),rm -rf bin/.beside && mkdir bin/.beside && git archive '$(BESIDE)' | tar -x -C bin/.beside && \
		$(MAKE) -C bin/.beside build VERSION='$(BESIDE)' && mv bin/.beside/bin/shutdownproxy bin/beside && rm -r bin/.beside)
	e2e/install-programs haproxy nginx wrk h2load taskset
	cd e2e && PATH="$$PATH:/usr/sbin" CGO_ENABLED=0 go run -trimpath ./bench -shutdownproxy "../bin/shutdownproxy$(BESIDE:%=,../bin/beside)" $(BENCHFLAGS)
	$(if $(BENCHFLAGS),,if [ "$$(id -u)" = 0 ]; then $(MAKE) bench-start; else echo 'make bench-start needs root'; fi)

bench-start:
	cd e2e && go test -run '^$$' -bench Start -benchtime 1x -timeout 30m ./kubernetes

bench-controller:
	$(IN_E2E) && go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 30m ./kubernetes/controller ./kubernetes/rule

soak: seeds
	cd e2e && go test -count=1 -timeout 90m -v ./soak/... $(SOAKFLAGS)

# A piece is SEEDS shutdowns from the seed FIRST on. They mostly wait, so LANES run at once.
FIRST ?= 0
SEEDS ?= 2000
LANES ?= 32
RUN_SEEDS = go test -count=1 -timeout 0 -first-seed $(FIRST) -seeds $(SEEDS)
seeds: seeds-relay seeds-watch

seeds-relay:
	cd cmd/shutdownproxy && $(RUN_SEEDS) -run TestTheReportSays -parallel $(LANES)

seeds-watch:
	cd internal/pod/watch && $(RUN_SEEDS) -run NoReportIsClean -lanes $(LANES)

FUZZTIME ?= 1m
fuzz:
	for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package || exit; \
		done; \
	done

# `make image ARCH=amd64,arm64` builds for both. The default is this machine's.
image:
	cd release && go run . image $(ARCH:%=-arch %) -version '$(VERSION)' -name '$(IMAGE)' -controller-name '$(CONTROLLER_IMAGE)' -out ../dist

dist:
	cd release && go run . dist -version '$(VERSION)' -name '$(IMAGE)' -controller-name '$(CONTROLLER_IMAGE)' -out ../dist

# For .ci/run and e2e-full. Each of several targets made at once keeps its own steps in order.
timed-%:
	@began=$$(date +%s); MAKEFLAGS= $(MAKE) --no-print-directory TIER='$(TIER)' $* 2>&1; code=$$?; echo "== make $* took $$(($$(date +%s) - began)) s"; exit $$code

clean:
	rm -rf bin dist .tools
