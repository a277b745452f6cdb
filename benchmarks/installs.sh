#!/usr/bin/env bash
# Installs the committed project from a wheel, from git, and for inference alone, and uses each outside the checkout.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$project/install.sh" "git+file://$project" from-git
from-git/bin/pip wheel --quiet --no-deps --wheel-dir dist "$project"
"$project/install.sh" dist/*.whl from-wheel
for environment in from-git from-wheel; do
    $environment/bin/netwright demo --budget "${BUDGET:-2m}" 2>/dev/null
done

from-wheel/bin/python -m venv small
small/bin/pip install --quiet "$project/inference"
small/bin/netwright predict runs/demo runs/demo/data/test/shelf_00001.jpg
small/bin/netwright bench runs/demo
small/bin/netwright profile 2>/dev/null
du -sh small
