#pragma once

// Include this before any Highway header. It limits run-time dispatch to the instruction sets that differ enough to be
// worth their compile time, and to those whose vectors have a size, so that they can have operators.

#define HWY_DISABLED_TARGETS \
  (((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128) & ~HWY_BASELINE_TARGETS)
