#!/bin/sh
# Installs Debian packages, as root and without questions.
set -eu
export DEBIAN_FRONTEND=noninteractive
# One unreachable source need not be the one that has our packages.
apt-get update -qq || true
apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
