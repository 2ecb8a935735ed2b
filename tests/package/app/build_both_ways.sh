#!/bin/sh
# Builds app.cpp, the README's program, against the prefix that is given: with CMake, and with pkg-config. Both must learn.
set -eu
prefix=$1

check() {
  rm -f net.onnx
  "$1" >output
  echo "$1: $(cat output)"
  awk '$1 == "accuracy" && $2 > 0.9 { learned = 1 } END { exit !learned }' output
  "$prefix/bin/spool-onnx" info net.onnx | grep 'opset 17'
}

cmake -B build -DCMAKE_PREFIX_PATH="$prefix" --log-level=WARNING
cmake --build build
check build/app

export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
g++ app.cpp $(pkg-config --cflags --libs spool)
check ./a.out
echo "The program builds and learns both ways."
