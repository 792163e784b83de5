SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := help

# One setting for every build and test, so that they all share the build cache. No binary here keeps its debug data.
export CGO_ENABLED := 0
export GOFLAGS += -gcflags=all=-dwarf=false
# gRPC's debug page brings in text/template, which keeps the linker from dropping unused methods: a fifth of the program.
export GOFLAGS += -tags=grpcnotrace
# Trades memory for time in the compiler and the linter.
export GOGC ?= 300

# Before the first tag, a version that clusterctl and Helm accept and that still names the commit.
VERSION ?= $(or $(shell git describe --tags --match 'v*' --dirty 2>/dev/null),v0.1.0-dev$(addprefix .g,$(shell git describe --always --dirty 2>/dev/null)))
LDFLAGS := -s -w -X github.com/capi-berth/berth/internal/version.stamped=$(VERSION)
MODULES := . test

include hack/tools.mk
include hack/image.mk
include hack/previous.mk
include hack/real.mk
include hack/release.mk

.PHONY: help
help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sort | awk -F':.*## ' '{printf "  %-10s %s\n", $$1, $$2}'

.PHONY: build
build: ## Build bin/berth
	go build -ldflags '$(LDFLAGS)' -o bin/berth .

.PHONY: generate
generate: $(TOOLS)/bin/controller-gen ## Regenerate deep copies, CRDs, RBAC, webhooks, flavours and the API reference
	$(TOOLS)/bin/controller-gen object crd paths=./api/... output:crd:dir=config/crd
	$(TOOLS)/bin/controller-gen rbac:roleName=berth-manager,fileName=manager-role.yaml webhook paths=./controllers/... output:rbac:dir=config/rbac output:webhook:dir=config/webhook
	$(TOOLS)/bin/controller-gen rbac:roleName=berth-local-infra,fileName=local-infra-role.yaml paths=./cloudprovider/... output:rbac:dir=config/rbac
	go run ./hack/flavors templates
	go run ./hack/apidocs config/crd/*.yaml >docs/reference/api.md

.PHONY: verify
verify: verify-generated ## Look for stale generated files and dead links, then lint
	go run ./hack/checkdocs
	@$(MAKE) --no-print-directory lint

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Run golangci-lint, which includes go vet's checks, and check that the modules are tidy
	for module in $(MODULES); do (cd $$module && go mod tidy -diff && $(GOLANGCI_LINT) run); done

.PHONY: verify-generated
verify-generated: $(TOOLS)/bin/controller-gen
	@hack/unchanged-by.sh $(MAKE) --no-print-directory generate

# The suites spend much of their time waiting, so some run at once, the longest first. Each e2e shard has a lab of its own.
TEST_JOBS ?= 4
E2E_SHARDS := rest storage machines install network failure volumes soak contract
shard.install := install || remote-only || adoption
shard.machines := topology || classes || control-plane
shard.volumes := retain || relocation || safety
shard.storage := csi || scaling
shard.contract := contract || verify || tutorial
shard.soak := soak
shard.failure := failure
shard.network := network || shares
shard.rest := !($(shard.install) || $(shard.machines) || $(shard.volumes) || $(shard.storage) || $(shard.contract) || $(shard.soak) || $(shard.failure) || $(shard.network) || real || peers)
# make verify has run vet's checks.
GO_TEST := test -vet=off -ldflags '-s -w' -timeout=30m
# The race detector needs its own build of every dependency, which takes a third less time without inlining.
RACE := -race -gcflags='all=-dwarf=false -l'
debian.race := gcc libc6-dev
C_COMPILER := $(if $(shell command -v $$(go env CC)),,packages-race)

# As batch jobs, the suites' many processes interrupt each other half as often, which saves processor time.
.PHONY: test
test: $(if $(NODE_LACKS),,$(NODE_TOOLS) image) $(C_COMPILER) tools bin/demo bin/e2e ## Run every test
	chrt --batch 0 $(MAKE) --no-print-directory --jobs=$(TEST_JOBS) --output-sync --keep-going $(addprefix --assume-old=,build bin/demo bin/e2e image packages-node packages-race) \
		test-race $(addprefix test-e2e-,$(E2E_SHARDS)) test-csi test-lab $(if $(NODE_LACKS),,test-node) test-demo test-unit test-alerts test-lint
	@$(if $(NODE_LACKS),echo "test-node was NOT run: it needs $(NODE_LACKS)")

# packages-where PATTERN lists the packages whose line, of name and its tests' imports, matches an awk pattern.
packages-where = $$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '$1 {print $$1}')
# test-unit takes the packages that do not match this, and test-race all that do, so that none is left out.
NEEDS_SERVER := /testenv|controllertest/

.PHONY: test-unit
test-unit: ## Run the tests that need no API server: the quick loop
	go $(GO_TEST) $(call packages-where,!$(NEEDS_SERVER))

.PHONY: test-race
test-race: $(API_SERVER) $(CRDS) $(addprefix $(TOOLS)/bin/csi-,provisioner attacher resizer snapshotter) $(C_COMPILER) ## Test every package that has goroutines or needs an API server, with the race detector
	CGO_ENABLED=1 go $(GO_TEST) $(RACE) -parallel=8 $(call packages-where,$(NEEDS_SERVER) || !/^[^ ]*\/(rules|record|manifest|quantity|hack)[\/ ]/)

.PHONY: test-lab
test-lab: build $(API_SERVER) $(CRDS) ## Test the parts of the lab, and what the benchmark counts
	go -C test $(GO_TEST) -count=1 -p=1 -parallel=8 ./lab/... ./bench

.PHONY: test-csi
test-csi: $(API_SERVER) $(CRDS) $(C_COMPILER) ## Test the CSI controller against the simulator, with csi-sanity and the race detector
	CGO_ENABLED=1 go -C test $(GO_TEST) $(RACE) ./csi/...

.PHONY: test-alerts
test-alerts: $(PROMETHEUS) ## Test the alerts with promtool
	go -C test $(GO_TEST) -count=1 ./monitoring

.PHONY: test-lint
test-lint: $(GOLANGCI_LINT) ## Test that a checkout's findings do not depend on other checkouts
	GOLANGCI_LINT=$(GOLANGCI_LINT) go -C test $(GO_TEST) -count=1 ./lint

E2E := cd test/e2e && ../../bin/e2e -test.v -test.timeout=0 -ginkgo.timeout=6h -ginkgo.v -ginkgo.no-color -ginkgo.silence-skips

.PHONY: test-e2e
test-e2e: bin/e2e ## Run the end-to-end specs, or those that LABEL=... selects
	$(E2E) -ginkgo.label-filter="$${LABEL:-}" $(ARGS)

test-e2e-%: bin/e2e
	$(E2E) -ginkgo.label-filter='$(shard.$*)'

.PHONY: test-peers
test-peers: bin/e2e ## Switch from the real CAPK and kubevirt-csi in PEERS=DIR, and back
	$(if $(PEERS),,$(error test-peers needs PEERS=DIR; see docs/development/lab.md))
	$(E2E) -peers='$(abspath $(PEERS))' -ginkgo.label-filter=peers $(ARGS)

.PHONY: bin/e2e
bin/e2e: build $(LAB) $(HELM) $(PROMETHEUS)
	go -C test $(GO_TEST) -c -o ../$@ ./e2e

.PHONY: test-demo
test-demo: bin/demo ## Run the demo, check what it prints, and interrupt it
	go -C test/demo $(GO_TEST)

.PHONY: bench
bench: bin/bench ## Measure speed, requests and memory; ARGS=--help lists the options
	bin/bench $(ARGS)

.PHONY: bin/bench
bin/bench: build $(LAB)
	go -C test build -ldflags '-s -w' -o ../$@ ./bench

.PHONY: demo
demo: bin/demo ## Show the main job in a local lab
	@bin/demo

.PHONY: lab
lab: bin/demo ## Run the demo, and keep the lab up until Ctrl-C
	@bin/demo -stay

.PHONY: bin/demo
bin/demo: build $(LAB)
	go -C test build -ldflags '-s -w' -o ../$@ ./demo
