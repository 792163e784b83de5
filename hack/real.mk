# The specs on KubeVirt's and CDI's own programs. docs/development/real-lab.md has the details.

KUBEVIRT_VERSION := v1.8.4
CDI_VERSION := v1.66.0
OFFICIAL_RELEASE := $(TOOLS)/kubevirt-$(KUBEVIRT_VERSION)-cdi-$(CDI_VERSION)
KUBEVIRT_IMAGES ?= $(OFFICIAL_RELEASE)
REAL_LAB := $(KUBEVIRT_IMAGES) $(TOOLS)/guest-root.done bin/berth-lab-image.tar
debian.real := $(debian.node) containernetworking-plugins mmdebstrap syslinux syslinux-common mtools fdisk qemu-utils kmod nftables
debian.release := curl ca-certificates skopeo

$(OFFICIAL_RELEASE): | packages-release
	hack/fetch-kubevirt.sh $(KUBEVIRT_VERSION) $(CDI_VERSION) $@

# Delete this file to take up Debian's updates.
$(TOOLS)/guest-root.done: hack/guest-root.sh $(shell find test/image/guest -type f) $(KUBERNETES) | packages-real
	hack/guest-root.sh $(TOOLS)/guest-root $(TOOLS)/bin
	@touch $@

.PHONY: bin/berth-lab-image.tar
bin/berth-lab-image.tar: build $(DEBIAN_LAYER)
	$(call write-image,lab.invalid/berth:lab,$@)

.PHONY: test-real
test-real: $(if $(NODE_LACKS),,$(REAL_LAB) bin/e2e) ## Run the main job and the contract specs on the real KubeVirt; needs root
	$(if $(NODE_LACKS),$(error test-real needs $(NODE_LACKS)))
	$(E2E) -kubevirt-images='$(abspath $(KUBEVIRT_IMAGES))' $(if $(FLANNEL),-flannel='$(abspath $(FLANNEL))') \
		$(if $(filter 1,$(KVM)),-kvm) -ginkgo.label-filter="$${LABEL:-real || contract}" $(ARGS)

.PHONY: bench-real
bench-real: $(if $(NODE_LACKS),,$(REAL_LAB) bin/bench) ## Time volumes on the real KubeVirt, beside the kubevirt-csi in PEERS=DIR; needs root
	$(if $(NODE_LACKS),$(error bench-real needs $(NODE_LACKS)))
	$(if $(PEERS),,$(error bench-real needs PEERS=DIR; see docs/development/lab.md))
	bin/bench --kubevirt-images='$(abspath $(KUBEVIRT_IMAGES))' --peers='$(abspath $(PEERS))' $(ARGS)
