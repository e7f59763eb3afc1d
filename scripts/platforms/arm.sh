#!/usr/bin/env bash
# Tests the wheel on 64-bit Arm Linux under qemu. Any arguments go to pytest, in the place of the usual checks.
# Emulation says nothing of speed, or of the order in which a real Arm core's writes reach the others.
# Needs Debian 12 with its package qemu-user-static, after: dpkg --add-architecture arm64 && apt-get update
source "$(dirname "$0")/common.sh" arm

root="$work/root"
if [ ! -e "$root/usr/bin/python3.11" ]; then
    mkdir -p "$work/debs"
    cd "$work/debs"
    for package in python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libc6 libgcc-s1 libstdc++6 libcrypt1 \
        libexpat1 zlib1g libssl3 libffi8 libbz2-1.0 liblzma5 libsqlite3-0 libuuid1; do
        apt-get download -qq "$package:arm64"
        dpkg-deb --extract "$package"_*.deb "$root"
    done
fi

# With this script as sys.executable, the processes that Argmax starts are emulated too.
arm_python="$root/usr/bin/python"
cat > "$arm_python" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$arm_python" "$root/usr/bin/python3.11" "\$@"
END
chmod +x "$arm_python"

build_wheel
packages="$root/usr/lib/python3/dist-packages"
rm -rf "$packages"
python3 -m pip install --quiet --no-warn-conflicts --target "$packages" --python-version 3.11 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    "$wheel" pytest pytest-xdist hypothesis

if [ $# -gt 0 ]; then
    exec "$arm_python" -m pytest "$@"
fi
"$arm_python" -m argmax doctor --small
"$arm_python" -m pytest -q -n 2 tests/engine
"$arm_python" scripts/kill_and_resume.py --kills 3 --steps 3000
