// A libFuzzer target for the reader that SPOOL_FUZZ_READER names. A reader may throw spool::Error, and nothing else.

#include <spool/spool.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

using namespace spool;

namespace {

using Path = const std::filesystem::path&;

void read_each_column(Path path) {
  const data::Table table = data::read_table(path, {.totals = data::Totals::drop});
  const std::function<void(const std::string&)> ways[]{
      [&](const std::string& name) { table.type(name); },
      [&](const std::string& name) { table.numbers({name}, {.fill = 0}); },
      [&](const std::string& name) { table.integers(name, {.fill = 0}); },
      [&](const std::string& name) { table.dates(name, {.fill = 0, .unit = std::chrono::nanoseconds(1)}); },
      [&](const std::string& name) { table.codes(name, table.categories(name, {data::Spellings::merge})); }};
  for (const std::string& name : table.columns()) {
    for (const auto& read : ways) {
      try {
        read(name);
      } catch (const Error&) {
        continue;
      }
    }
  }
}

/// BMP and Netpbm, which Spool decodes without a library.
void read_plain_image(Path path) {
  if (const int first = std::ifstream(path).get(); first == 'B' || first == 'P') data::read_image(path);
}

void load_run(Path path) {
  nn::Linear model(2, 1);
  optim::Adam adam(model.parameters());
  data::Loader loader(data::tensors(arange(5)), {.batch_size = 2, .shuffle = true});
  load_checkpoint(path, model, adam, loader);
}

/// Also reads each view through, so that the sanitizer sees one that leaves its storage.
void load_weights(Path path) {
  for (const auto& [name, tensor] : load(path)) {
    if (tensor.numel() < 10'000) tensor.to_vector<double>();
  }
  nn::Linear model(3, 2);
  load(path, model, {.rename = {{"**.0", ""}}, .strict = false});
}

std::function<void(Path)> chosen_reader() {
  const std::map<std::string, std::function<void(Path)>> readers{
      {"onnx", [](Path path) { onnx::load(path); }},
      {"safetensors", [](Path path) { load(path); }},
      {"torch_zip", load_weights},
      {"torch_legacy", load_weights},
      {"shard_index", load_weights},
      {"checkpoint", load_run},
      {"npy", data::read_npy},
      {"idx", data::read_idx},
      {"cifar", [](Path path) { data::read_cifar({path}); }},
      {"csv", [](Path path) { data::read_csv(path, {"a", "b"}); }},
      {"table", read_each_column},
      {"plain_image", read_plain_image},
  };
  const char* name = std::getenv("SPOOL_FUZZ_READER");
  return readers.at(name != nullptr ? name : "");
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  static const auto read = chosen_reader();
  static const std::filesystem::path path = "/proc/self/fd/" + std::to_string(memfd_create("input", 0));
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes), static_cast<std::streamsize>(size));
  try {
    read(path);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
