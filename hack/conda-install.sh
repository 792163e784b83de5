#!/usr/bin/env bash
# Installs packages from conda-forge into a fresh PREFIX, with the first conda that is there. Fails if there is none.
set -euo pipefail

prefix=$1
shift
for conda in micromamba mamba conda; do
  command -v "$conda" >/dev/null || continue
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" && exit
done
exit 1
