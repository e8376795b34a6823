#!/bin/sh
# Installs Debian packages, as root and without questions.
set -eu
export DEBIAN_FRONTEND=noninteractive
# Go on if a source is unreachable, since another may have our packages.
apt-get update -qq || true
apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
