# The image, and the tests that run it on real nodes.

IMAGE ?= ghcr.io/capi-berth/berth:$(VERSION)
IMAGE_ARCHIVE := bin/berth-image.tar
# Delete this file to take up Debian's updates.
DEBIAN_LAYER := $(TOOLS)/debian-layer.tar
GUEST_KERNEL := $(TOOLS)/guest-kernel/vmlinuz
NODE_TOOLS := $(API_SERVER) $(CRDS) $(GUEST_KERNEL) $(addprefix $(TOOLS)/bin/csi-,provisioner attacher resizer)

$(DEBIAN_LAYER): test/image/debian.go
	@mkdir -p $(@D)
	go -C test run ./image/build -base $@

$(GUEST_KERNEL): hack/guest-kernel.sh
	hack/guest-kernel.sh $(@D)

.PHONY: image
image: build $(DEBIAN_LAYER) ## Build the image named IMAGE into bin/berth-image.tar, without Docker
	go -C test run ./image/build -base $(DEBIAN_LAYER) -binary $(CURDIR)/bin/berth \
		-name '$(IMAGE)' -version '$(VERSION)' -o $(CURDIR)/$(IMAGE_ARCHIVE)

.PHONY: test-node
test-node: image $(NODE_TOOLS) ## Test the node plugin on loop devices and real kubelets; needs root
	go -C test/node $(GO_TEST) -v
