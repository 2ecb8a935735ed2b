#include "onnx/tensor_proto.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <fstream>

#include "spool/ops/creation.h"
#include "src/state/host_bytes.h"
#include "src/state/input_file.h"

namespace spool::onnx {
namespace {

namespace fs = std::filesystem;

template <class... Arguments>
[[noreturn]] void reject(const proto::TensorProto& tensor, fmt::format_string<Arguments...> cause,
                         Arguments&&... arguments) {
  fail(fmt::format("the tensor \"{:.200}\"", tensor.name()), cause, std::forward<Arguments>(arguments)...);
}

/// The model may be a link, as in a download cache, whose data is then beside either end of it.
fs::path external_path(const proto::TensorProto& tensor, const fs::path& location, const fs::path& model_path) {
  const bool stays = location.is_relative() && std::ranges::count(location, "..") == 0;
  std::error_code error;
  const fs::path folder = fs::absolute(model_path).parent_path();
  fs::path path = stays ? fs::weakly_canonical(folder / location, error) : fs::path();
  const auto is_within = [&](const fs::path& root) {
    return !root.empty() && std::ranges::mismatch(root, path).in1 == root.end();
  };
  if (!is_within(fs::canonical(folder, error)) && !is_within(fs::canonical(model_path, error).parent_path())) {
    reject(tensor, "its external data \"{:.200}\" is outside the model's folder", location.string());
  }
  return path;
}

Tensor read_external(const proto::TensorProto& tensor, DType dtype, const Shape& shape, const fs::path& model_path) {
  std::map<std::string, std::string> entries{{"offset", "0"}};
  for (const proto::StringStringEntryProto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  const auto number = [&](const std::string& key) {
    const std::string& text = entries[key];
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      reject(tensor, "its {} \"{:.40}\" is not a number", key, text);
    return value;
  };
  InputFile file("external data", external_path(tensor, entries["location"], model_path));
  if (entries.contains("length") && number("length") != file.bytes_of(dtype, shape)) {
    reject(tensor, "its length of {} bytes does not fit {} {}", number("length"), dtype, shape);
  }
  file.skip(number("offset"));
  return file.read_tensor(dtype, shape);
}

/// From the fields that list elements one by one. All narrow types are in the list of i32, floats as their bits.
Tensor from_lists(const proto::TensorProto& tensor, DType dtype, const Shape& shape) {
  const auto from = [&](const auto& values, DType stored) {
    if (values.size() != shape.numel()) reject(tensor, "it has {} values, which do not fill {}", values.size(), shape);
    return from_host(values.data(), stored, values.size(), shape);
  };
  if (dtype == DType::f32) return from(tensor.float_data(), dtype);
  if (dtype == DType::f64) return from(tensor.double_data(), dtype);
  if (dtype == DType::i64) return from(tensor.int64_data(), dtype);
  const Tensor wide = from(tensor.int32_data(), DType::i32);
  return is_floating(dtype) ? from_host(wide.to_vector<std::int16_t>().data(), dtype, shape.numel(), shape)
                            : wide.to(dtype);
}

}  // namespace

void encode_tensor(proto::TensorProto& out, const Initializer& initializer, PendingFile* external) {
  constexpr std::size_t kLeastExternalBytes = 1024;
  const auto& [name, tensor, is_trained] = initializer;
  const HostBytes on_host(tensor);
  const std::string_view bytes = on_host.view();
  out.set_name(name);
  out.set_data_type(static_cast<int>(element_type(tensor.dtype())));
  out.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
  if (!is_trained && is_floating(tensor.dtype())) out.set_doc_string(std::string(kNotTrained));
  if (external == nullptr || bytes.size() < kLeastExternalBytes) return out.set_raw_data(bytes.data(), bytes.size());

  const auto describe = [&](const char* key, const std::string& value) {
    proto::StringStringEntryProto& entry = *out.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  out.set_data_location(proto::TensorProto::EXTERNAL);
  // Runtimes can map data that starts on a page.
  external->write(std::string(-external->size() % 4096, '\0'));
  describe("location", external->path().filename().string());
  describe("offset", std::to_string(external->size()));
  describe("length", std::to_string(bytes.size()));
  external->write(bytes);
}

Tensor decode_tensor(const proto::TensorProto& tensor, const fs::path& model_path) {
  const std::optional<DType> dtype = dtype_for(tensor.data_type());
  if (!dtype) reject(tensor, "it has the type {}, which Spool lacks", type_name(tensor.data_type()));
  if (tensor.dims_size() > kMaxRank || tensor.has_segment())
    reject(tensor, "it has more than {} axes, or is a segment", kMaxRank);
  const Shape shape(std::span(tensor.dims().data(), tensor.dims_size()));
  const std::size_t bytes =
      bytes_of(blank(fmt::format("the tensor \"{:.200}\"", tensor.name()), shape, *dtype, Device::cpu()));
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) return read_external(tensor, *dtype, shape, model_path);
  if (!tensor.has_raw_data()) return from_lists(tensor, *dtype, shape);
  const std::string_view raw = tensor.raw_data();
  if (raw.size() != bytes) reject(tensor, "it has {} bytes, which do not fit {} {}", raw.size(), *dtype, shape);
  return from_host(raw.data(), *dtype == DType::boolean ? DType::u8 : *dtype, shape.numel(), shape, {.dtype = dtype});
}

std::string type_name(int code) {
  if (const std::optional<DType> dtype = dtype_for(code)) return to_string(*dtype);
  if (!proto::TensorProto::DataType_IsValid(code)) return std::to_string(code);
  return std::string(proto::TensorProto::DataType_Name(static_cast<proto::TensorProto::DataType>(code)));
}

void parse_file(std::string_view op, const fs::path& path, google::protobuf::MessageLite& message) {
  const InputFile file(op, path);
  if (file.remaining() > INT_MAX) file.refuse("it has more than the 2 GiB that protobuf allows");
  std::ifstream stream(path, std::ios::binary);
  if (!message.ParseFromIstream(&stream))
    file.refuse("it is cut short, damaged, nested too deeply, or not ONNX at all");
}

Tensor read_tensor(const fs::path& path) {
  proto::TensorProto tensor;
  parse_file("onnx::read_tensor", path, tensor);
  try {
    return decode_tensor(tensor, path);
  } catch (const Error& error) {
    fail("onnx::read_tensor", "{}: {}", path.string(), error.what());
  }
}

void write_tensor(const fs::path& path, const Tensor& tensor, const std::string& name) {
  proto::TensorProto out;
  encode_tensor(out, {name, tensor});
  std::string bytes;
  if (!out.SerializeToString(&bytes))
    fail("onnx::write_tensor", "{} {} is more than protobuf allows", tensor.dtype(), tensor.shape());
  PendingFile file("onnx::write_tensor", path);
  file.write(bytes);
  file.commit();
}

}  // namespace spool::onnx
