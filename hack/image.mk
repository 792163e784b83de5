# The image, and the tests that run it on real nodes.

IMAGE ?= ghcr.io/capi-berth/berth:$(VERSION)
IMAGE_ARCHIVE := bin/berth-image.tar
# Delete this file to take up Debian's updates.
DEBIAN_LAYER := $(TOOLS)/debian-layer.tar
GUEST_KERNEL := $(TOOLS)/guest-kernel/vmlinuz
GANESHA := $(TOOLS)/ganesha.done
debian.node := containerd runc busybox-static iproute2 e2fsprogs xfsprogs qemu-system-x86
# What this user or machine lacks for test-node, if anything. The guest's kernel is a package that only Debian has.
NODE_LACKS := $(if $(filter 0,$(shell id -u)),$(shell grep -qsx ID=debian /etc/os-release && [ "$$(uname -m)" = x86_64 ] || echo Debian on x86-64),root)
NODE_TOOLS := packages-node $(API_SERVER) $(CRDS) $(GUEST_KERNEL) $(GANESHA) $(addprefix $(TOOLS)/bin/csi-,provisioner attacher resizer)

$(DEBIAN_LAYER): test/image/debian.go
	@mkdir -p $(@D)
	@hack/apt-update.sh
	go -C test run ./image/build -base $@

$(GUEST_KERNEL): hack/guest-kernel.sh
	@hack/apt-update.sh
	hack/guest-kernel.sh $(@D)

$(GANESHA): hack/ganesha.sh
	@hack/apt-update.sh
	hack/ganesha.sh $(TOOLS)/ganesha
	@touch $@

# write-image NAME,ARCHIVE
write-image = go -C test run ./image/build -base $(DEBIAN_LAYER) -binary $(CURDIR)/bin/berth -version '$(VERSION)' -name '$1' -o $(CURDIR)/$2

.PHONY: image
image: build $(DEBIAN_LAYER) ## Build the image named IMAGE into bin/berth-image.tar, without Docker
	$(call write-image,$(IMAGE),$(IMAGE_ARCHIVE))

.PHONY: test-node
test-node: $(if $(NODE_LACKS),,$(NODE_TOOLS) image) ## Test the node plugin on loop devices and real kubelets; needs root
	$(if $(NODE_LACKS),$(error test-node needs $(NODE_LACKS)))
	go -C test/node $(GO_TEST) -v
