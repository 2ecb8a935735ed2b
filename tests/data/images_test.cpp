#include <fstream>
#include <iterator>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(ImageWriting);

TEST_P(ImageWriting, RoundsAndClampsReals) {
  const std::filesystem::path path = scratch_folder() / "image.png";
  const Tensor image = parameter(reals({-1, 0.5, 1, NAN, INFINITY, 0.2}, {2, 3}));
  data::write_image(path, image);
  EXPECT_TRUE(holds(data::read_mask(path), {0, 128, 255, 0, 255, 51}, 0));
  std::ifstream file(path, std::ios::binary);
  EXPECT_EQ(data::encode_png(image), std::string(std::istreambuf_iterator<char>(file), {}));

  EXPECT_ERROR(data::write_image(path, image.expand({5, 3, 2, 3})), "make_grid");
  EXPECT_ERROR(data::write_image(path, integers({1}, {1, 1})), "i64");
  EXPECT_ERROR(data::write_image(path.string() + ".jpg", image.expand({4, 2, 3})), "alpha");
  EXPECT_ERROR(data::write_image(path.string() + ".xyz", image), ".png");
  EXPECT_EQ(data::read_image(path).shape(), (Shape{3, 2, 3}));
}

TEST_P(ImageWriting, LaysOutAGrid) {
  const Tensor batch = reals({1, 2, 3, 5, 7, 9}, {3, 1, 1, 2});
  const Tensor grid = data::make_grid(batch, {.nrow = 2, .padding = 1, .pad_value = -1});
  const Tensor expected = reals({-1, -1, -1, -1, -1, -1, -1,  //
                                 -1, 1,  2,  -1, 3,  5,  -1,  //
                                 -1, -1, -1, -1, -1, -1, -1,  //
                                 -1, 7,  9,  -1, -1, -1, -1,  //
                                 -1, -1, -1, -1, -1, -1, -1},
                                {5, 7});
  EXPECT_TRUE(near(grid, expected.expand({3, 5, 7}), 0));
  EXPECT_TRUE(holds(data::make_grid(batch, {.padding = 0, .normalize = true})[0] * 8, {0, 1, 2, 4, 6, 8}));
  EXPECT_TRUE(
      holds(data::make_grid(batch, {.padding = 0, .normalize = true, .scale_each = true})[0], {0, 1, 0, 1, 0, 1}));
  EXPECT_TRUE(holds(data::make_grid(batch[1], {.normalize = true, .value_range = {{2, 4}}})[0], {0.5, 1}));
  EXPECT_EQ(data::make_grid(batch.to(DType::u8)).dtype(), DType::u8);
  EXPECT_ERROR(data::make_grid(batch, {.scale_each = true}), "normalize");
}

TEST(ImageFolders, TakeTheFilesAndClassesThatTheyAreTold) {
  const std::filesystem::path root = scratch_folder();
  for (const std::string name : {"ant", "cat"}) std::filesystem::create_directory(root / name);
  data::write_image(root / "cat/a.PNG", ones({2, 2}));
  std::ofstream(root / "ant/b.heic").put('x');
  EXPECT_ERROR(data::ImageFolder(root, {.extensions = {"png"}}), "\"ant\" has no image");
  const data::ImageFolder folder(root, {.extensions = {".png"}, .allow_empty = true});
  EXPECT_EQ(folder.size(), 1);
  EXPECT_TRUE(holds(folder[0][1], {1}));
}

}  // namespace
}  // namespace spool::testing
