#!/usr/bin/env bash
# Usage: fetch-prometheus.sh DIR
# Links prometheus and promtool into DIR/bin. go install cannot build them, and conda-forge has no promtool.
set -euo pipefail
hack=$(cd "$(dirname "$0")" && pwd)
dir=$1
mkdir -p "$dir/bin"

if command -v prometheus >/dev/null && command -v promtool >/dev/null; then
  ln -sf "$(command -v prometheus)" "$(command -v promtool)" "$dir/bin"
elif command -v apt-get >/dev/null; then
  # Only unpacked, as installing it would start a server on this machine. Some releases have promtool in a package of its own.
  "$hack/apt-update.sh"
  rm -rf "$dir/prometheus" && mkdir "$dir/prometheus" && cd "$dir/prometheus"
  # shellcheck disable=SC2046 # Each word is a package.
  apt-get download -qq prometheus $(apt-cache search --names-only '^promtool$' | cut -d' ' -f1)
  for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
  ln -sf ../prometheus/usr/bin/{prometheus,promtool} "$dir/bin"
elif "$hack/conda-install.sh" "$dir/prometheus" prometheus; then
  ln -sf ../prometheus/bin/prometheus "$dir/bin"
  echo "warning: make test-alerts needs promtool in $dir/bin" >&2
else
  echo "This needs prometheus and promtool on the PATH, Debian's apt, or conda." >&2
  exit 1
fi
