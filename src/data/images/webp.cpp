#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

/// The bytes of the first chunk of that name, or nothing.
std::string_view chunk_of(const WebPDemuxer* container, const char* name) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(container, name, 1, &found) == 0) return {};
  const std::string_view bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

}  // namespace

Raster decode_webp(const InputFile& file, std::string_view bytes) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> container(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!container || WebPDemuxGetFrame(container.get(), 1, &frame) == 0)
    file.refuse("the WebP file is damaged or cut short");
  const std::unique_ptr<WebPIterator, void (*)(WebPIterator*)> release(&frame, WebPDemuxReleaseIterator);

  const int64_t height = WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT);
  const int64_t width = WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH);
  const Tensor samples = blank_samples(file, {height, width, 3});
  auto* canvas = view_of(samples).as<std::uint8_t>();
  // The first frame of an animation may cover only a part of the canvas. WebPDemux has checked that it lies within.
  if (frame.height != height || frame.width != width) std::memset(canvas, 0, samples.numel());
  const int64_t start = 3 * (frame.y_offset * width + frame.x_offset);
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, canvas + start, samples.numel() - start,
                        static_cast<int>(3 * width)) == nullptr) {
    file.refuse("the WebP file's pixels are damaged");
  }
  return {.samples = samples,
          .orientation = orientation_in(chunk_of(container.get(), "EXIF"), chunk_of(container.get(), "XMP "))};
}

}  // namespace spool::data
