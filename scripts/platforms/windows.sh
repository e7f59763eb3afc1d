#!/usr/bin/env bash
# Tests the wheel on Windows' Python under Wine. Any arguments go to pytest, in the place of the usual checks.
# Needs micromamba, and Debian's package wine64.
source "$(dirname "$0")/common.sh" windows

# Wine 8's own C runtime lacks functions that NumPy calls, so Python's copy is preferred.
export WINEPREFIX="$work/wine" WINEDLLOVERRIDES="ucrtbase=n,b" WINEDEBUG=-all
export WINEPATH="Z:$work/python;Z:$work/python/Library/bin"

# Under Wine 8, Python starts only if its standard streams are pipes.
windows_python() {
    : | PYTHONPYCACHEPREFIX="Z:$work/bytecode" wine "$work/python/python.exe" "$@" 2>&1 | cat
}

build_wheel
if [ ! -e "$work/python/python.exe" ]; then
    micromamba create --quiet --yes --prefix "$work/python" --channel conda-forge --platform win-64 python=3.11
fi
# A later pydantic calls a function that Wine 8 lacks. pip picks dependencies for this system, and so misses colorama.
wanted=(pydantic==2.7.0 colorama pytest pytest-xdist hypothesis tensorboard optuna)
python3 -m pip download --quiet --dest "$work/wheels" --platform win_amd64 --python-version 3.11 --only-binary :all: \
    "$wheel" pip "${wanted[@]}"
rm "$work"/wheels/argmax_rl-*.whl
pip=("Z:$(echo "$work"/wheels/pip-*.whl)/pip" --isolated install --quiet --no-compile --no-warn-script-location --no-index)
windows_python "${pip[@]}" --find-links "Z:$work/wheels" "Z:$wheel" "${wanted[@]}"
windows_python "${pip[@]}" --force-reinstall --no-deps "Z:$wheel"

if [ $# -gt 0 ]; then
    windows_python -m pytest "$@"
    exit
fi
windows_python -m argmax doctor --small
windows_python -m pytest -q -n 2 tests/engine tests/cli/test_pipes.py tests/storage/test_held_files.py \
    tests/experiments/test_sweep.py tests/experiments/test_tune.py
windows_python scripts/kill_and_resume.py --kills 5 --steps 10000 --hold
