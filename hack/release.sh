#!/usr/bin/env bash
# Writes a release into DIST. make release sets the variables.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "$*" >&2 && exit 1; }
[[ $VERSION =~ ^v([0-9]+)\.([0-9]+)\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] ||
  fail "VERSION is '$VERSION', but clusterctl and Helm need one like v0.1.0"
series="major: ${BASH_REMATCH[1]}, minor: ${BASH_REMATCH[2]},"
grep -qF "$series" metadata.yaml || fail "metadata.yaml lacks the release series {$series contract: ...}"
[[ $IMAGE =~ ^[0-9A-Za-z._:/@-]+$ ]] || fail "IMAGE is '$IMAGE', which is not the name of an image"

# Staged, so that a failure leaves no half of a release and the checksums cover nothing else.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/release
repository=$out/infrastructure-berth/$VERSION
mkdir -p "$repository"

cp -RL charts/berth "$work/chart"
# Not in values.yaml, from where helm upgrade --reuse-values would carry this image into the next release.
printf 'annotations:\n  image: "%s"\n' "$IMAGE" >>"$work/chart/Chart.yaml"
"$HELM" package "$work/chart" --version "${VERSION#v}" --app-version "$VERSION" --destination "$out" >/dev/null

"$HELM" template berth "$out"/berth-*.tgz --namespace berth-system --set clusterctl=true >"$repository/infrastructure-components.yaml"
cp metadata.yaml templates/*.yaml "$repository"
cp -R templates/addons examples/monitoring "$out"

crds() { "$HELM" template berth "$out"/berth-*.tgz --show-only templates/crds.yaml "$@"; }
crds >"$out/crds.yaml"
crds --set besideCAPK=true >"$out/crds-beside-capk.yaml"

for platform in $PLATFORMS; do
  echo "building $platform"
  GOOS=${platform%/*} GOARCH=${platform#*/} go build -ldflags "$LDFLAGS" -o "$out/berth-${platform/\//-}" .
done

sha256=(shasum -a 256)
if command -v sha256sum >/dev/null; then sha256=(sha256sum); fi
(cd "$out" && find -- * -type f | sort | xargs "${sha256[@]}") >"$work/checksums.txt"

mkdir -p "$DIST"
cp -R "$out"/* "$work/checksums.txt" "$DIST"
echo "wrote $VERSION to $DIST"
