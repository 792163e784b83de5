#!/usr/bin/env bash
# Usage: guest-root.sh DIR KUBERNETES_BIN
# Makes the root filesystem of the real lab's node image in DIR, from this machine's release of Debian, with kubeadm and
# kubelet from KUBERNETES_BIN. It needs root.
set -euo pipefail
dir=$1 kubernetes=$2
release=$(. /etc/os-release && echo "$VERSION_CODENAME")

rm -rf "$dir"
# The lab makes its own initramfs. tiny-initramfs is the cheapest package that meets the kernel's dependency.
mmdebstrap --quiet --variant=minbase --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
	--setup-hook="copy-in $(dirname "$0")/../test/image/guest/etc /" \
	--include=linux-image-cloud-amd64,tiny-initramfs,systemd-sysv,systemd-resolved,udev,dbus,kmod \
	--include=cloud-init,netplan.io,iproute2,iptables,containerd,runc,containernetworking-plugins,e2fsprogs,busybox-static \
	--dpkgopt=force-confold "$release" "$dir"
install "$kubernetes"/{kubeadm,kubelet} "$dir/usr/bin"
# Where a CNI add-on expects the standard plugins.
mkdir -p "$dir/opt/cni"
mv "$dir/usr/lib/cni" "$dir/opt/cni/bin"
systemctl --quiet --root="$dir" enable systemd-networkd kubelet
# Each machine makes its own, and none of these timers has anything to reach.
: >"$dir/etc/machine-id"
rm -f "$dir"/etc/{hostname,systemd/system/timers.target.wants/*}
