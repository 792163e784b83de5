# What the tests and the lab run, fetched or built into .tools/. Go tools are pinned in test/go.mod.

TOOLS := $(CURDIR)/.tools
KUBERNETES_VERSION := 1.34.3
GOLANGCI_LINT_VERSION := 2.12.2
HELM_VERSION := 4.2.0

# make would take tools that it cannot see for missing ones.
ifneq ($(and $(filter-out help build,$(MAKECMDGOALS)),$(shell [ ! -e .tools -a ! -L .tools ] || [ -r .tools -a -x .tools ] || echo no)),)
$(error $(shell id -un) cannot read $(TOOLS); remove it or change its owner, or work in a clone of your own)
endif

package.controller-gen := sigs.k8s.io/controller-tools/cmd/controller-gen
package.etcd := go.etcd.io/etcd/server/v3
package.capi-core := sigs.k8s.io/cluster-api/core
package.capi-bootstrap := sigs.k8s.io/cluster-api/bootstrap/kubeadm
package.capi-controlplane := sigs.k8s.io/cluster-api/controlplane/kubeadm
package.clusterctl := sigs.k8s.io/cluster-api/cmd/clusterctl
package.csi-provisioner := github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner
package.csi-attacher := github.com/kubernetes-csi/external-attacher/v4/cmd/csi-attacher
package.csi-resizer := github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer
package.csi-snapshotter := github.com/kubernetes-csi/external-snapshotter/v8/cmd/csi-snapshotter
package.snapshot-controller := github.com/kubernetes-csi/external-snapshotter/v8/cmd/snapshot-controller

GO_TOOLS := $(patsubst package.%,$(TOOLS)/bin/%,$(filter package.%,$(.VARIABLES)))
KUBERNETES := $(TOOLS)/kubernetes-$(KUBERNETES_VERSION).done
API_SERVER := $(KUBERNETES) $(TOOLS)/bin/etcd
CRDS := $(TOOLS)/crds.done
LAB := $(API_SERVER) $(CRDS) $(addprefix $(TOOLS)/bin/,capi-core capi-bootstrap capi-controlplane clusterctl \
	csi-provisioner csi-attacher csi-resizer csi-snapshotter snapshot-controller)
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
# The linter finds a result by content, but stores it with an absolute path. One from another folder would miss the rules
# that name a path, so each place of a checkout has its own cache.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)
HELM := $(TOOLS)/bin/helm
PROMETHEUS := $(TOOLS)/prometheus.done

.PHONY: tools
tools: $(GO_TOOLS) $(KUBERNETES) $(CRDS) $(HELM) ## Fetch and build the programs that the lab runs

# A target that depends on packages-NAME gets the Debian packages in the variable debian.NAME.
packages-%:
	@hack/debian-packages.sh $(or $(debian.$*),$(error debian.$* names no package))

$(GO_TOOLS): $(TOOLS)/bin/%: test/go.mod
	@echo "building $*"
	@go -C test build -ldflags '-s -w' -o $@ $(package.$*)
	@touch $@

$(KUBERNETES):
	hack/fetch-kubernetes.sh $(KUBERNETES_VERSION) $(TOOLS)
	@touch $@

$(CRDS): $(TOOLS)/bin/controller-gen hack/third-party-crds.sh
	hack/third-party-crds.sh $(TOOLS)
	@touch $@

$(PROMETHEUS):
	hack/fetch-prometheus.sh $(TOOLS)
	@touch $@

# These two are outside both modules, so that their dependencies do not move ours. Building takes minutes, so conda-forge goes first.
$(GOLANGCI_LINT):
	hack/conda-install.sh $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION) golangci-lint=$(GOLANGCI_LINT_VERSION) || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

$(HELM): $(TOOLS)/helm-$(HELM_VERSION)/bin/helm
	@mkdir -p $(@D)
	ln -sf ../helm-$(HELM_VERSION)/bin/helm $@

$(TOOLS)/helm-$(HELM_VERSION)/bin/helm:
	hack/conda-install.sh $(TOOLS)/helm-$(HELM_VERSION) kubernetes-helm=$(HELM_VERSION) || \
		GOBIN=$(@D) go install helm.sh/helm/v4/cmd/helm@v$(HELM_VERSION)
