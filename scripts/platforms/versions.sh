#!/usr/bin/env bash
# Runs the README's tests with other versions than CI has. Any further arguments go to pytest.
#   PYTHON=python3.14 versions.sh newest     that Python, with the newest packages; Box2D needs SWIG there
#   versions.sh lowest                       each package at the lower bound in pyproject.toml
which=${1:?say newest or lowest}
shift
source "$(dirname "$0")/common.sh" "$which"

copy_checkout
"${PYTHON:-python3}" -m venv --clear "$work/venv"
export PATH="$work/venv/bin:$PATH"
: > "$work/bounds.txt"
if [ "$which" = lowest ]; then
    python - > "$work/bounds.txt" <<'END'
import re, tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
for requirement in sum(project["optional-dependencies"].values(), project["dependencies"]):
    if found := re.match(r"([\w-]+).*?>=([\d.]+)", requirement):
        print("==".join(found.groups()))
END
fi
pip install --quiet --no-compile --constraint "$work/bounds.txt" -e '.[dev]'
python --version
pip freeze --exclude-editable > "$work/installed.txt"
pytest -q -n 2 "$@"
