#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "onnx/export/graph.h"
#include "src/base/pending_file.h"

// Between tensors and protobuf.

namespace spool::onnx {

namespace proto = ::ONNX_NAMESPACE;

/// The doc string of an initializer that is not to become a parameter when it is imported.
inline constexpr std::string_view kNotTrained = "not trained";
/// Those with which `Model::save` says what each of a model's tensors was.
inline constexpr std::string_view kParameter = "parameter";
inline constexpr std::string_view kBuffer = "buffer";

/// Puts the elements in `external` if that is given and they are many.
void encode_tensor(proto::TensorProto& out, const Initializer& initializer, PendingFile* external = nullptr);

/// External data must lie within the folder of `model_path`. Nothing is allocated for more than the data holds.
Tensor decode_tensor(const proto::TensorProto& tensor, const std::filesystem::path& model_path);

/// Spool's name of a TensorProto.DataType if it has one, and else ONNX's.
std::string type_name(int code);

/// Throws in the name of `op` if the file is not such a message.
void parse_file(std::string_view op, const std::filesystem::path& path, google::protobuf::MessageLite& message);

}  // namespace spool::onnx
