#pragma once

#include <optional>
#include <span>

#include "onnx/tensor_proto.h"
#include "src/state/host_bytes.h"

namespace spool::onnx {

/// Adds the weights to a model, has `check` look at it, and writes it. A file that is already at the path is replaced
/// only once the new one is whole.
template <class Check>
void finish_model(const std::filesystem::path& path, proto::ModelProto& model, std::span<const Initializer> weights,
                  Check check) {
  // Protobuf cannot pass 2 GiB, and the graph itself needs some of that.
  constexpr std::size_t kMostInlineBytes = 2'000'000'000;
  std::size_t total_bytes = 0;
  for (const Initializer& each : weights) total_bytes += bytes_of(each.tensor);
  std::optional<PendingFile> external;
  // Behind a link, the weights go beside its target, which must never be left with those of an earlier model.
  if (total_bytes > kMostInlineBytes)
    external.emplace("onnx::save", std::filesystem::weakly_canonical(path).string() + ".data");
  for (const Initializer& each : weights)
    encode_tensor(*model.mutable_graph()->add_initializer(), each, external ? &*external : nullptr);
  check(model);

  PendingFile file("onnx::save", path);
  std::string bytes;
  if (!model.SerializeToString(&bytes)) refuse("the graph is too large for protobuf: {} bytes", model.ByteSizeLong());
  file.write(bytes);
  if (external) external->commit();
  file.commit();
}

}  // namespace spool::onnx
