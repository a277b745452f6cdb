#!/usr/bin/env bash
# Installs the committed project from a wheel, from git, and for inference alone, and uses each outside the checkout.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m venv full
full/bin/pip wheel --quiet --no-deps --wheel-dir dist "$project"
for source in dist/*.whl "git+file://$project"; do
    full/bin/pip uninstall --quiet --yes netwright
    full/bin/pip install --quiet "$source"
    full/bin/netwright demo --budget "${BUDGET:-2m}" 2>/dev/null
done

python3 -m venv small
small/bin/pip install --quiet numpy onnxruntime pillow pydantic rich typer
small/bin/pip install --quiet --no-deps dist/*.whl
small/bin/netwright predict runs/demo runs/demo/data/test/shelf_00001.jpg
small/bin/netwright bench runs/demo
small/bin/netwright profile 2>/dev/null
du -sh small
