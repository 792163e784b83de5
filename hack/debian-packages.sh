#!/usr/bin/env bash
# Usage: debian-packages.sh PACKAGE...
# Installs those of the Debian packages that are missing. Where it cannot, it says which they are, and fails.
set -euo pipefail

fail() { echo "$*" >&2 && exit 1; }
command -v apt-get >/dev/null || fail "This needs Debian's packages $*, and this machine has no apt."

# A package that provides another will do, so that Docker's containerd stays.
present=$(dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' | tr -s ', ' '\n')
missing=()
for package; do
  grep -qxF -- "$package" <<<"$present" || missing+=("$package")
done
((${#missing[@]})) || exit 0
((EUID == 0)) || fail "This needs Debian's packages, which only root can install: apt-get install ${missing[*]}"

"$(dirname "$0")/apt-update.sh"
echo "installing ${missing[*]}"
DEBIAN_FRONTEND=noninteractive flock "$(dirname "$0")" apt-get install --yes -qq --no-install-recommends "${missing[@]}" >/dev/null
