# What a user installs from.

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist/$(VERSION)

.PHONY: release
release: $(HELM) ## Write binaries for PLATFORMS, checksums, the clusterctl repository and the chart into dist/
	@VERSION='$(VERSION)' IMAGE='$(IMAGE)' PLATFORMS='$(PLATFORMS)' DIST='$(DIST)' LDFLAGS='$(LDFLAGS)' HELM='$(HELM)' hack/release.sh
