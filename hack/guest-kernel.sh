#!/usr/bin/env bash
# Usage: guest-kernel.sh DIR
# Unpacks Debian's cloud kernel into DIR/vmlinuz, and the modules that virtio, SCSI disks and NFS need under DIR/root.
set -euo pipefail
dir=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

apt-get download "$(LC_ALL=C apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}')"
dpkg-deb --extract ./*.deb .
rm -rf "$dir"
mkdir -p "$dir/root"
cp boot/vmlinuz-* "$dir/vmlinuz"
[[ -d lib/modules ]] || cd usr
find lib/modules -regextype posix-extended -regex '.*/(virtio|scsi_(mod|common)|sd_mod|t10-pi|crc|(net_)?failover|nfs|sunrpc|lockd|grace|fscache|netfs|dns_resolver)[^/]*\.ko.*' \
	-exec cp --parents -t "$dir/root" {} +
