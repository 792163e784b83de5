SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := help

# One setting for every build and test, so that they all share the build cache.
export CGO_ENABLED := 0

# Before the first tag, a version that clusterctl and Helm accept and that still names the commit.
VERSION ?= $(or $(shell git describe --tags --match 'v*' --dirty 2>/dev/null),v0.1.0-dev$(addprefix .g,$(shell git describe --always --dirty 2>/dev/null)))
LDFLAGS := -s -w -X github.com/capi-berth/berth/internal/version.stamped=$(VERSION)
MODULES := . test

include hack/tools.mk
include hack/image.mk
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
	go run ./hack/apidocs config/crd/*.yaml >docs/api.md

.PHONY: verify
verify: verify-generated $(GOLANGCI_LINT) ## Lint, vet, and look for stale generated files
	for module in $(MODULES); do (cd $$module && go mod tidy -diff && go vet ./... && $(GOLANGCI_LINT) run); done

.PHONY: verify-generated
verify-generated: $(TOOLS)/bin/controller-gen
	@hack/unchanged-by.sh $(MAKE) --no-print-directory generate

.PHONY: test
test: test-unit test-lab test-csi test-e2e test-demo test-node-if-root ## Run every test

.PHONY: test-unit
test-unit: $(API_SERVER) $(CRDS) $(addprefix $(TOOLS)/bin/csi-,provisioner attacher resizer snapshotter) ## Run the tests of the main module, the quick loop
	go test ./...

.PHONY: test-lab
test-lab: $(API_SERVER) $(CRDS) ## Test the parts of the lab
	go -C test test -p 1 ./lab/...

.PHONY: test-csi
test-csi: $(API_SERVER) $(CRDS) ## Test the CSI controller against the simulator, csi-sanity included
	go -C test test ./csi/...

.PHONY: test-e2e
test-e2e: build $(LAB) $(HELM) ## Run the end-to-end specs, or those that LABEL=... selects
	go -C test/e2e test -timeout=1h -ginkgo.v -ginkgo.silence-skips -ginkgo.label-filter="$${LABEL:-}"

.PHONY: test-demo
test-demo: bin/demo ## Run the demo, check what it prints, and interrupt it
	go -C test/demo test -timeout=30m

.PHONY: demo
demo: bin/demo ## Show the main job in a local lab
	@bin/demo

.PHONY: lab
lab: bin/demo ## Run the demo, and keep the lab up until Ctrl-C
	@bin/demo -stay

.PHONY: bin/demo
bin/demo: build $(LAB)
	go -C test build -ldflags '-s -w' -o ../$@ ./demo
