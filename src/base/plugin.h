#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "spool/error.h"

namespace spool {

/// A function of a library that lies beside libspool. Such libraries are opened only when they are needed, so that
/// libspool also loads where theirs are missing.
template <class Function>
Function* plugin_function(const std::string& library, const std::string& feature, const char* name,
                          int visibility = RTLD_LOCAL) {
  static const char kInLibspool = 0;
  Dl_info self{};
  dladdr(&kInLibspool, &self);
  const auto path = std::filesystem::path(self.dli_fname).replace_filename(library);
  if (!std::filesystem::exists(path))
    throw Error("Spool was built without " + feature + ": there is no " + path.string());
  void* handle = dlopen(path.c_str(), RTLD_NOW | visibility);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) throw Error(dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace spool
