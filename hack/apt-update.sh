#!/usr/bin/env bash
# Brings apt's package lists up to date. Only root can, so other users work with the lists that the machine has.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "This needs Debian's apt, which this machine does not have." >&2
  exit 1
fi
# A second apt fails instead of waiting, and make may run several.
((EUID != 0)) || flock "$(dirname "$0")" apt-get update -qq
