#!/bin/sh
# Makes .venv, with pip in it, unless it is there. PYTHON chooses the interpreter.
set -eu

# Debian's Python lacks pip until python3-venv is installed. Unpacking the wheel needs no root.
add_debians_pip() (
    venv=$PWD/.venv
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    set -- -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" \
        -o APT::Sandbox::User="$(id -un)"
    apt-get "$@" update >/dev/null 2>&1
    apt-get "$@" download python3-pip-whl &&
        dpkg-deb --extract python3-pip-whl*.deb . &&
        wheel=$(echo usr/share/python-wheels/pip-*.whl) &&
        "$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
)

add_pip() {
    if .venv/bin/python -c 'import ensurepip' 2>/dev/null; then
        .venv/bin/python -m ensurepip --default-pip >/dev/null
    else
        command -v apt-get >/dev/null && add_debians_pip
    fi
}

if .venv/bin/python -c 'import pip' 2>/dev/null; then
    exit
fi
advice="Bolso needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python"
# Try the system's Python first. It has profile-guided optimization, and one from pyenv does not.
for python in ${PYTHON:-/usr/bin/python3 python3 python3.13 python3.12 python3.11}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
    echo "Making .venv with $("$python" --version), from $(command -v "$python")"
    # venv would keep the links to a Python that was tried before.
    rm -f .venv/bin/python*
    "$python" -m venv --without-pip .venv && add_pip && exit
    advice="No Python here can put pip in a virtual environment. Install python3-venv."
done
echo "$advice" >&2
exit 1
