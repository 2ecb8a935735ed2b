#include "src/logging/log_file.h"

#include <cerrno>
#include <system_error>

#include "src/base/error.h"

namespace spool::logging {

LogFile::LogFile(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "abe"), std::fclose) {
  check(file_ && std::setvbuf(file_.get(), nullptr, _IONBF, 0) == 0);
}

void LogFile::append(std::string_view bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void LogFile::check(bool succeeded) const {
  if (!succeeded) fail("SummaryWriter", "cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace spool::logging
