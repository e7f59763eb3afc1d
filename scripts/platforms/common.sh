# What the scripts in this folder share. Each installs a copy of the checkout in a folder of its own, and tests that.
# ARGMAX_PLATFORMS names the folder that holds those, so that a second run need not download everything again.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=${ARGMAX_PLATFORMS:-${TMPDIR:-/tmp}/argmax-platforms}/$1
mkdir -p "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Go to a new copy of the checkout's files, so that they can be edited while the tests run.
copy_checkout() {
    rm -rf "$work/copy"
    mkdir "$work/copy"
    git -C "$checkout" ls-files -z --cached --others --exclude-standard \
        | tar -C "$checkout" --null --files-from - --ignore-failed-read -c | tar -C "$work/copy" -x
    cd "$work/copy"
}

# Build the wheel as $wheel, in a copy in which `import argmax` can then only find the installed one.
build_wheel() {
    copy_checkout
    rm -rf "$work/dist"
    python3 -m pip wheel --quiet --no-deps --wheel-dir "$work/dist" .
    wheel=$(echo "$work"/dist/*.whl)
    rm -rf argmax build ./*.egg-info
}
