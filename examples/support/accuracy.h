#pragma once

#include <spool/spool.h>

#include <utility>

namespace support {

/// The share of a loader's samples, over all ranks, for which `classify` gives the highest logit to the label. It is
/// called with all the fields but the last, which is the label.
template <std::size_t kFields, class Classify>
double accuracy(spool::nn::Module& model, spool::data::Loader<kFields>& loader, Classify classify) {
  const spool::NoGrad inference;
  auto count_right = spool::compile([&](const std::array<spool::Tensor, kFields>& batch) {
    const auto logits = [&]<std::size_t... kField>(std::index_sequence<kField...>) {
      return classify(batch[kField]...);
    };
    return sum(argmax(logits(std::make_index_sequence<kFields - 1>()), 1) == batch.back());
  });
  model.eval();
  std::vector<spool::Tensor> right;
  double count = 0;
  for (const auto& batch : loader) {
    right.push_back(count_right(batch));
    count += static_cast<double>(batch.back().size(0));
  }
  model.train();
  return spool::distributed::mean(sum(stack(right)).item<double>(), count);
}

}  // namespace support
