#!/usr/bin/env bash
# Links the Kubernetes binaries into TOOLS/bin: from $KUBERNETES_BIN_DIR, else conda-forge, else the official release.
set -euo pipefail

version=$1 tools=$2
programs=(kube-apiserver kube-controller-manager kube-scheduler kubelet kubeadm kubectl)
prefix=$tools/kubernetes-$version

from_conda() {
  "$(dirname "$0")/conda-install.sh" "$prefix" "kubernetes-server=$version" "kubernetes-client=$version"
}

from_release() {
  if [[ $(uname -s) != Linux ]]; then
    echo "Kubernetes releases its servers for Linux only; set KUBERNETES_BIN_DIR to a folder with ${programs[*]}" >&2
    exit 1
  fi
  command -v curl >/dev/null || "$(dirname "$0")/debian-packages.sh" curl ca-certificates
  local url program sum
  url=${KUBERNETES_RELEASE_URL:-https://dl.k8s.io/release}/v$version/bin/linux/$(go env GOHOSTARCH)
  mkdir -p "$prefix/bin"
  for program in "${programs[@]}"; do
    sum=$(curl --fail --silent --show-error --location "$url/$program.sha256")
    curl --fail --silent --show-error --location --output "$prefix/bin/$program.part" "$url/$program"
    if ! sha256sum --check --status <<<"$sum  $prefix/bin/$program.part"; then
      echo "$url/$program does not match its published checksum" >&2
      exit 1
    fi
    chmod +x "$prefix/bin/$program.part"
    mv "$prefix/bin/$program.part" "$prefix/bin/$program"
  done
}

if [[ -n ${KUBERNETES_BIN_DIR:-} ]]; then
  source=$(cd "$KUBERNETES_BIN_DIR" && pwd)
else
  from_conda || from_release
  source=$prefix/bin
fi

mkdir -p "$tools/bin"
for program in "${programs[@]}"; do
  if [[ -x $source/$program ]]; then
    ln -sf "$source/$program" "$tools/bin/$program"
  elif [[ $program != kubelet && $program != kubeadm ]]; then # Only real nodes need these.
    echo "$source has no $program" >&2
    exit 1
  fi
done
