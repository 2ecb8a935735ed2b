#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spool/nn/sequential.h"

// Parameters that are computed from others. `onnx::save` writes their values, and not the computation.

#pragma GCC visibility push(default)
namespace spool::nn {

class ComputedTensor;

/// While it lives, the parametrized tensors of a module, and of all below it, are computed once and hold their values.
/// A call of a `Hookable` module does that for itself, and for the modules in it that are not `Hookable`. So this is
/// needed only to read such a tensor elsewhere, as in a model that is a plain `Module`, where it otherwise has its
/// shape but no values. It also spares a decoding loop the work at each step. Open it anew after each update.
class CachedWeights {
 public:
  [[nodiscard]] explicit CachedWeights(const Module& module);
  ~CachedWeights();
  CachedWeights(const CachedWeights&) = delete;
  CachedWeights& operator=(const CachedWeights&) = delete;

  /// The tensors under their usual names, such as "fc.weight".
  StateDict tensors() const;

  /// For Spool's own use.
  explicit CachedWeights(std::vector<ComputedTensor*> computed, const Module& module);

 private:
  const Module& module_;
  std::vector<ComputedTensor*> computed_;
};

/// For Spool's own use: `step` holds the one step that is to be added.
void extend_parametrization(Module& module, const std::string& path, Sequential step);

/// From now on, the parameter at `path`, such as "weight" or "encoder.fc.weight", is computed by a function or a module
/// from what it was before. Its trained tensor stays the same one, and is now "parametrizations.weight.original"; a
/// module's own parameters are "parametrizations.weight.0.*". Throws, and changes nothing, if there is no such
/// parameter or if the result has another shape or dtype.
template <class Function>
void register_parametrization(Module& module, const std::string& path, Function&& parametrization) {
  extend_parametrization(module, path, Sequential(std::forward<Function>(parametrization)));
}

struct RemoveParametrizationsOptions {
  bool leave_parametrized = true;  ///< The parameter takes the computed values, instead of those that it has.
};

/// Makes a parametrized tensor a plain parameter again. Throws if it is not parametrized.
void remove_parametrizations(Module& module, const std::string& path,
                             const RemoveParametrizationsOptions& options = {});

/// Does that for all in a module, with their computed values, as to merge LoRA for inference.
void merge_parametrizations(Module& module);

struct WeightNormOptions {
  std::string name = "weight";
  int axis = 0;  ///< Each position along it has a length of its own.
};

/// Trains a weight's length ("original0") apart from its direction ("original1"). Throws if the weight is already
/// parametrized.
void weight_norm(Module& layer, const WeightNormOptions& options = {});

struct SpectralNormOptions {
  std::string name = "weight";
  int n_power_iterations = 1;  ///< At each call in training mode.
  double eps = 1e-12;
  /// The outputs' axis. By default 1 for a transposed convolution, and otherwise 0.
  std::optional<int> axis = std::nullopt;
};

/// Divides a weight by an estimate of its largest singular value.
void spectral_norm(Module& layer, const SpectralNormOptions& options = {});

struct LoRAOptions {
  std::int64_t rank = 8;
  double alpha = 8;             ///< The product is scaled by `alpha / rank`.
  bool fan_in_fan_out = false;  ///< The weights are [in, out], as GPT-2's are.
};

/// Freezes the model, and adds a trained product of low rank, "lora_B" times "lora_A", to each targeted weight. It
/// starts as zero. A target is the end of the dotted name of a parameter, or of a layer with a "weight". Throws, and
/// changes nothing, if a target matches no parameter of two or more axes.
void add_lora(Module& model, const std::vector<std::string>& targets, const LoRAOptions& options = {});

// The same for a layer on its way into a model, as in `child("fc", weight_norm(Linear(4, 2)))`.

template <std::derived_from<Module> Layer>
Layer weight_norm(Layer&& layer, const WeightNormOptions& options = {}) {
  weight_norm(static_cast<Module&>(layer), options);
  return std::forward<Layer>(layer);
}

template <std::derived_from<Module> Layer>
Layer spectral_norm(Layer&& layer, const SpectralNormOptions& options = {}) {
  spectral_norm(static_cast<Module&>(layer), options);
  return std::forward<Layer>(layer);
}

}  // namespace spool::nn
#pragma GCC visibility pop
