#pragma once

// clang-format off: each of these needs the one before.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>
#include <functional>
#include <utility>

namespace spool::data {

/// Owns libjpeg's `jpeg_compress_struct` or `jpeg_decompress_struct`, and hands its errors to `refuse`, which throws.
template <class Info>
class JpegSession {
 public:
  explicit JpegSession(std::function<void(const char*)> refuse) : refuse_(std::move(refuse)) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = give_up;
    // Of a file that ends early, libjpeg only warns, and fills in grey. Its other warnings are of flaws that it can
    // bear, and that Pillow and browsers bear too.
    errors_.emit_message = [](j_common_ptr common, int /*level*/) {
      if (common->err->msg_code == JWRN_JPEG_EOF) give_up(common);
    };
  }

  ~JpegSession() { jpeg_destroy(common()); }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;

  /// Calls into libjpeg, which leaves by a jump on an error. So `body` must own nothing.
  template <class Body>
  void run(Body body) {
    if (setjmp(escape_) == 0) return body();  // NOLINT(modernize-avoid-setjmp-longjmp)
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(common(), message.data());
    refuse_(message.data());
  }

  Info info{};

 private:
  static void give_up(j_common_ptr common) { std::longjmp(static_cast<JpegSession*>(common->client_data)->escape_, 1); }

  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&info); }

  std::function<void(const char*)> refuse_;
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

}  // namespace spool::data
