#!/bin/sh
# Makes an environment on the Python of .python-version, and installs Netwright in it. uv fetches that Python if the
# machine lacks it. Usage: ./install.sh [REQUIREMENT [FOLDER]], by default this checkout and .venv.
set -eu
project=$(dirname "$0")
folder=${2:-.venv}

python3 -m venv "$project/.uv"
"$project/.uv/bin/pip" install --quiet --disable-pip-version-check --upgrade uv
"$project/.uv/bin/uv" venv --quiet --seed --allow-existing --python "$(cat "$project/.python-version")" "$folder"
"$project/.uv/bin/uv" pip install --compile-bytecode --python "$folder" --reinstall-package netwright "${1:-$project}"
