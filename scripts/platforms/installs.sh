#!/usr/bin/env bash
# Installs Argmax as its users do, from a wheel and from a git URL, and runs the README's jobs outside the checkout.
source "$(dirname "$0")/common.sh" installs

build_wheel
for source in "$wheel" "git+file://$checkout"; do
    python3 -m venv --clear "$work/venv"
    "$work/venv/bin/pip" install --quiet --no-compile "$source"
    rm -rf "$work/elsewhere"
    mkdir "$work/elsewhere"
    cd "$work/elsewhere"
    "$work/venv/bin/train-agent" --config atari.yaml --out pong steps=25_000 eval.episodes=1
    "$work/venv/bin/evaluate-agent" pretrained:pong --episodes 1 --max-steps 300 --video pong.mp4
    "$work/venv/bin/train-agent" --config cartpole.yaml --out cartpole
    "$work/venv/bin/argmax" report pong cartpole --out report
    echo "It works from $source."
done
