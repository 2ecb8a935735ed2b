#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::optim {

struct AveragedWeightsOptions {
  /// What an update keeps of the average. Without it, all updates count equally, as in stochastic weight averaging.
  std::optional<double> decay = 0.999;
  bool use_buffers = false;  ///< Also average the floating-point buffers. Otherwise they are the model's latest.
};

/// A moving average of a model's parameters, which is f32 for 16-bit ones. The first update copies them. It follows the
/// model to another device or dtype, and can be a part of a checkpoint. Once a part of the model has been replaced or
/// parametrized, using it throws.
class AveragedWeights {
 public:
  /// While it lives, the model has the averaged values. Then it gets its own back.
  class Applied {
   public:
    ~Applied();
    Applied(const Applied&) = delete;
    Applied& operator=(const Applied&) = delete;

   private:
    friend class AveragedWeights;
    explicit Applied(AveragedWeights& average);

    AveragedWeights& average_;
    std::vector<Tensor> own_values_;
  };

  /// Throws if the decay is not from 0 to 1.
  explicit AveragedWeights(const nn::Module& model, const AveragedWeightsOptions& options = {});

  /// Call it after each step of the optimizer. Throws while the average is applied.
  void update();

  [[nodiscard]] Applied apply() { return Applied(*this); }

  /// The model's state dict with the averages in it, to `save`, or to load into a copy of the model.
  StateDict weights() const;

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct Entry {
    std::string name;
    Tensor source;
    Tensor average;
  };

  void require_same_model() const;

  std::weak_ptr<const nn::ModuleState> model_;
  StateDict model_state_;
  std::vector<Entry> entries_;
  std::optional<double> decay_;
  Tensor count_;
  int applications_ = 0;
};

}  // namespace spool::optim
#pragma GCC visibility pop
