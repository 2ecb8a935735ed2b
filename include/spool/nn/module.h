#pragma once

#include <concepts>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/state.h"

#pragma GCC visibility push(default)
namespace spool::nn {

/// A layer or a model: a tree of named parameters, buffers and children. Derive from it, declare members with `child`,
/// `param` and `buffer`, and give it an `operator()`. Those members live on the heap, so a module can move; it cannot
/// be copied.
class Module {
 public:
  Module() = default;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) = delete;
  virtual ~Module() = default;

  // These cover the whole tree, in the order of declaration. A tensor that is shared appears once.

  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<NamedTensor> named_buffers() const;
  /// The parameters, then the buffers, under every name that they have. They are not copies.
  StateDict state_dict() const;

  /// Copies values in. If any is missing, unexpected or of another shape, throws with a list of them all and changes
  /// nothing.
  void load_state_dict(const StateDict& state);

  /// The module below this one with a dotted name, such as "layer1.0". Throws if there is none.
  Module& get_submodule(std::string_view path);

  /// This module and all below it.
  std::vector<Module*> modules();

  /// Modules start in training mode. The mode decides what dropout and batch norm do.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const { return training_; }

  /// A frozen module gets no gradients and keeps its running statistics, even in training mode.
  void freeze() { set_frozen(true); }
  void unfreeze() { set_frozen(false); }
  bool is_frozen() const { return frozen_; }

  /// Moves or converts the whole tree. Parameters keep their identity, so an optimizer made earlier still works.
  void to(Device device);
  /// Leaves integer buffers as they are.
  void to(DType dtype);

 protected:
  // Each throws if the name is empty, has a dot in it, or is taken.

  template <std::derived_from<Module> Layer>
  Layer& child(const std::string& name, Layer layer) {
    return static_cast<Layer&>(adopt(name, std::make_unique<Layer>(std::move(layer))));
  }

  /// Declares a parameter with these initial values. A tensor that already is a parameter is shared, as is one that is
  /// assigned to the result later; an undefined one is left out.
  Tensor& param(const std::string& name, const Tensor& initial);

  /// Declares state that is not trained, such as a running mean.
  Tensor& buffer(const std::string& name, const Tensor& initial);

 private:
  struct Member {
    std::string name;
    std::unique_ptr<Module> child = nullptr;
    std::unique_ptr<Tensor> tensor = nullptr;
    bool is_buffer = false;
  };

  Member& add(Member member);
  Module& adopt(const std::string& name, std::unique_ptr<Module> module);
  void collect(const std::string& prefix, bool buffers, std::vector<NamedTensor>& found) const;
  std::vector<NamedTensor> distinct_tensors(bool buffers) const;
  void set_frozen(bool frozen);

  std::vector<Member> members_;
  std::set<std::string> names_;
  bool training_ = true;
  bool frozen_ = false;
};

/// A deep copy of the parameters and buffers, and the way back to it.
StateDict snapshot(const Module& module);
inline void restore(Module& module, const StateDict& state) { module.load_state_dict(state); }

/// A table of the parameters by module, with their totals.
std::string summary(const Module& module);

}  // namespace spool::nn
#pragma GCC visibility pop
