#pragma once

#include <spool/spool.h>

#include <functional>
#include <string>

namespace support {

struct Sampling {
  std::string prompt;
  int length = 400;
  double temperature = 0.7;
};

/// The prompt, and then bytes that are drawn one by one. `next` takes the tokens [time, 1] that it has not yet seen, on
/// the CPU, and gives logits [time, 1, 256].
inline std::string sample_text(const Sampling& sampling,
                               const std::function<spool::Tensor(const spool::Tensor&)>& next) {
  using namespace spool;
  const NoGrad inference;
  std::string text = sampling.prompt;
  const std::string start = text.empty() ? "\n" : text;
  Tensor tokens = tensor(std::vector<std::uint8_t>(start.begin(), start.end())).to(DType::i64);
  for (int count = 0; count < sampling.length; ++count) {
    const Tensor logits = next(tokens.unsqueeze(1))[-1].to(Device::cpu());
    tokens = sampling.temperature == 0
                 ? argmax(logits, 1)
                 : multinomial(softmax((logits - max(logits)).to(DType::f64) / sampling.temperature, 1), 1)[0];
    const int byte = tokens.item<int>();
    const bool would_control_terminal = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
    text += would_control_terminal ? ' ' : static_cast<char>(byte);
  }
  return text;
}

}  // namespace support
