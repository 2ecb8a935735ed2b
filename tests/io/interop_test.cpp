#include <dlpack/dlpack.h>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

TEST(Interop, AnAxisOfOneElementMayHaveAnyStride) {
  DLManagedTensor* lent = to_dlpack(arange(3).reshape({1, 3}));
  lent->dl_tensor.strides[0] = -3;
  EXPECT_TRUE(holds(from_dlpack(lent), {0, 1, 2}));
}

TEST(Interop, VersionedTensorsShareTheirMemory) {
  const Tensor own = zeros({2});
  from_dlpack(to_dlpack_versioned(own)).fill_(5);
  EXPECT_TRUE(holds(own, {5, 5}));
}

#ifdef DLPACK_MAJOR_VERSION
TEST(Interop, AReadOnlyTensorIsNeverWrittenAndAnUnknownVersionIsRefused) {
  const Tensor own = zeros({2});
  DLManagedTensorVersioned* lent = to_dlpack_versioned(own);
  EXPECT_EQ(lent->version.major, DLPACK_MAJOR_VERSION);
  lent->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_TRUE(holds(from_dlpack(lent) += 1, {1, 1}));
  EXPECT_TRUE(holds(own, {0, 0}));
  lent = to_dlpack_versioned(own);
  lent->version.major = 2;
  EXPECT_ERROR(from_dlpack(lent), "DLPack 2");
}
#endif

}  // namespace
}  // namespace spool::testing
