#pragma once

#include <filesystem>
#include <span>

namespace support {

/// Draws the loss of each step as an SVG beside a model's file, "net-loss.svg" for "net.onnx", and returns its path.
std::filesystem::path write_loss_chart(const std::filesystem::path& model, std::span<const float> losses);

}  // namespace support
