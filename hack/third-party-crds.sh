#!/usr/bin/env bash
# Writes the CRDs of KubeVirt, CDI, Cluster API and volume snapshots, at the pinned versions, under TOOLS/crds.
set -euo pipefail

tools=$1
out=$(mktemp -d "$tools/crds.XXXXXX")
trap 'rm -rf "$out"' EXIT
cd "$(dirname "$0")/../test"

# edit FILE SED-SCRIPT; sed's own in-place flag differs between GNU and BSD.
edit() { sed "$2" "$1" >"$1.new" && mv "$1.new" "$1"; }
module_dir() { go mod download "$1" && go list -m -f '{{.Dir}}' "$1"; }

"$tools/bin/controller-gen" crd:allowDangerousTypes=true,generateEmbeddedObjectMeta=true,maxDescLen=0 \
  output:crd:dir="$out/kubevirt" \
  paths=kubevirt.io/api/core/v1 paths=kubevirt.io/api/instancetype/v1beta1 \
  paths=kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1

# KubeVirt's operator sets these in code, so the Go types do not carry them.
rm "$out"/kubevirt/*_datavolumetemplatespecs.yaml
for kind in virtualmachines virtualmachineinstancemigrations; do
  printf '    subresources:\n      status: {}\n' >>"$out/kubevirt/kubevirt.io_$kind.yaml"
done
for names in virtualmachines:vm virtualmachineinstances:vmi virtualmachineinstancemigrations:vmim; do
  edit "$out/kubevirt/kubevirt.io_${names%:*}.yaml" "/^    plural: /a\\
\\    shortNames: [${names#*:}, ${names#*:}s]
"
done
for file in "$out"/kubevirt/*_virtualmachinecluster*.yaml; do
  edit "$file" 's/^  scope: Namespaced$/  scope: Cluster/'
done

mkdir "$out/cluster-api" "$out/snapshot"
capi=$(module_dir sigs.k8s.io/cluster-api)
install -m 644 "$capi"/{core,controlplane/kubeadm}/config/crd/bases/*.yaml "$out/cluster-api"
install -m 644 "$(module_dir github.com/kubernetes-csi/external-snapshotter/client/v8)"/config/crd/snapshot.*.yaml "$out/snapshot"

chmod 755 "$out" # mktemp leaves it to one user.
rm -rf "$tools/crds"
mv "$out" "$tools/crds"
