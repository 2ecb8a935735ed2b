#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

class GifReader {
 public:
  GifReader(const InputFile& file, std::string_view bytes) : file_(file), rest_(bytes) {
    const auto read = [](GifFileType* self, GifByteType* destination, int wanted) {
      auto& rest = *static_cast<std::string_view*>(self->UserData);
      const std::size_t count = rest.copy(reinterpret_cast<char*>(destination), wanted);
      rest.remove_prefix(count);
      return static_cast<int>(count);
    };
    int error = 0;
    gif = DGifOpen(&rest_, read, &error);
    if (gif == nullptr) refuse(error);
  }

  ~GifReader() { DGifCloseFile(gif, nullptr); }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif->Error);
  }

  /// Reads up to the pixels of the first frame, and gives the index that is transparent in it.
  std::optional<int> find_frame() const {
    GraphicsControlBlock control{};
    control.TransparentColor = NO_TRANSPARENT_COLOR;
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    while (check(DGifGetRecordType(gif, &record)), record == EXTENSION_RECORD_TYPE) {
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif, &code, &block));
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
      while (block != nullptr) check(DGifGetExtensionNext(gif, &block));
    }
    if (record != IMAGE_DESC_RECORD_TYPE) file_.refuse("the GIF file has no frame");
    check(DGifGetImageDesc(gif));
    return control.TransparentColor == NO_TRANSPARENT_COLOR ? std::nullopt : std::optional(control.TransparentColor);
  }

  GifFileType* gif = nullptr;

 private:
  [[noreturn]] void refuse(int error) const {
    const char* cause = GifErrorString(error);
    file_.refuse("{}", rest_.empty() ? "the file is cut short" : cause != nullptr ? cause : "the GIF file is damaged");
  }

  const InputFile& file_;
  std::string_view rest_;
};

/// The rows from `first` on, at every `step`.
struct Pass {
  int first;
  int step;
};

}  // namespace

Raster decode_gif(const InputFile& file, std::string_view bytes) {
  const GifReader reader(file, bytes);
  const std::optional<int> transparent = reader.find_frame();
  const GifImageDesc& frame = reader.gif->Image;
  if (frame.Width < 1 || frame.Height < 1) file.refuse("its first frame has no pixels");
  // As in Pillow, a frame that sticks out makes the canvas larger.
  const int64_t height = std::max(reader.gif->SHeight, frame.Top + frame.Height);
  const int64_t width = std::max(reader.gif->SWidth, frame.Left + frame.Width);
  Raster raster{blank_samples(file, {height, width, 1})};
  auto* canvas = view_of(raster.samples).as<GifPixelType>();
  if (frame.Height != height || frame.Width != width) std::memset(canvas, transparent.value_or(0), height * width);

  using Passes = std::vector<Pass>;
  for (const auto [first, step] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int row = first; row < frame.Height; row += step)
      reader.check(DGifGetLine(reader.gif, canvas + (frame.Top + row) * width + frame.Left, frame.Width));
  }
  if (const ColorMapObject* colors = frame.ColorMap != nullptr ? frame.ColorMap : reader.gif->SColorMap) {
    for (const GifColorType& each : std::span(colors->Colors, colors->ColorCount))
      raster.palette.push_back({each.Red, each.Green, each.Blue});
  }
  return raster;
}

}  // namespace spool::data
