#!/usr/bin/env bash
# Usage: fetch-kubevirt.sh KUBEVIRT_VERSION CDI_VERSION DIR
# Saves the official releases' operator manifests, and the images that the real lab runs, in DIR.
set -euo pipefail
kubevirt=$1 cdi=$2 dir=$3
rm -rf "$dir.part"
mkdir -p "$dir.part"
cd "$dir.part"

releases=https://github.com/kubevirt
curl --fail --silent --show-error --location --remote-name-all \
  "$releases/kubevirt/releases/download/$kubevirt/kubevirt-operator.yaml" \
  "$releases/containerized-data-importer/releases/download/$cdi/cdi-operator.yaml"

# save MANIFEST PROGRAM...: each program's image is named like the operator's.
save() {
  local operator program image
  operator=$(awk '$1 == "image:" {print $2; exit}' "$1")
  for program in "${@:2}"; do
    image=${operator/-operator:/-$program:}
    skopeo copy "docker://$image" "docker-archive:${1%%-*}-$program.tar:$image"
  done
}
save kubevirt-operator.yaml operator api controller handler launcher
save cdi-operator.yaml operator apiserver controller importer cloner uploadserver uploadproxy
mv "$dir.part" "$dir"
