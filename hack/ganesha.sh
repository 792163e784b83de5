#!/usr/bin/env bash
# Usage: ganesha.sh DIR
# Unpacks Debian's NFS server into DIR, with the libraries that it names. Installing it would start a server on this machine.
set -euo pipefail
dir=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# shellcheck disable=SC2046 # Each word is a package.
apt-get download nfs-ganesha nfs-ganesha-vfs $(LC_ALL=C apt-cache depends nfs-ganesha | awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 != "libc6" {print $2}')
rm -rf "$dir"
for package in ./*.deb; do dpkg-deb --extract "$package" "$dir"; done
