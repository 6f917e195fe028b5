#!/bin/sh
# Puts the full Fashion-MNIST set, from Debian's package, into the folder given.
set -e
. "$(dirname "$0")/apt.sh"

source=/usr/share/datasets/fashion-mnist
if [ ! -d "$source" ]; then
  unpacked=$(mktemp -d)
  trap 'rm -rf "$unpacked"' EXIT
  unpack "$unpacked" dataset-fashion-mnist || {
    echo "Could not fetch the package dataset-fashion-mnist. Put the four .gz files from" >&2
    echo "https://github.com/zalandoresearch/fashion-mnist into $1 instead." >&2
    exit 1
  }
  source=$unpacked$source
fi
mkdir -p "$1"
cp "$source"/*-ubyte.gz "$1"
echo "Train on it with: ./train_mlp --data $1"
