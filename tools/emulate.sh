#!/usr/bin/env bash
# Runs an AArch64 program under qemu-user: emulate.sh SYSROOT PROGRAM [ARGUMENT...]. QEMU_CPU chooses the processor.
#
# A death test starts its own program again, which the kernel cannot do unless qemu is registered with it. So the program
# is told that this script is its name, and comes back here with only its arguments.
set -euo pipefail
if [[ ! -v SPOOL_EMULATED_PROGRAM ]]; then
  export QEMU_LD_PREFIX=$1 SPOOL_EMULATED_PROGRAM=$2
  shift 2
fi
exec qemu-aarch64 -cpu "${QEMU_CPU:-neoverse-n1}" -0 "$(realpath "$0")" "$SPOOL_EMULATED_PROGRAM" "$@"
