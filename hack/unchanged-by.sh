#!/usr/bin/env bash
# Runs a command, and fails if it changed a file that git does not ignore.
set -euo pipefail

fingerprint() {
  git ls-files --cached --others --exclude-standard | sort -u | while read -r file; do
    if [[ -f $file ]]; then cksum "$file"; fi
  done
}

before=$(fingerprint)
"$@"
if ! changed=$(diff <(echo "$before") <(fingerprint)); then
  echo "These files were stale, and are now regenerated:" >&2
  awk '/^[<>]/ {print "  " $4}' <<<"$changed" | sort -u >&2
  exit 1
fi
