#!/bin/sh
# Installs redis-server or chromium with the system's package manager, unless it is there.
set -eu
program=$1
has() { command -v "$1" >/dev/null 2>&1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

if has "$program"; then exit 0; fi
if [ "$program" = chromium ] && { [ -n "${CHROMIUM:-}" ] || has chromium-browser || has google-chrome; }; then
    exit 0
fi

echo "Installing $program"
if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$program"
elif has dnf; then
    as_root dnf install -y "${program%-server}"
elif has brew; then
    brew install "${program%-server}"
else
    echo "Found none of apt-get, dnf and brew. Install $program, put it on PATH and run this again." >&2
    exit 1
fi
