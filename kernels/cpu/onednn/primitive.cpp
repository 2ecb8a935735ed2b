#include "kernels/cpu/onednn/primitive.h"

#include <array>

#include "kernels/cpu/onednn.h"

namespace spool::cpu::onednn {
namespace {

bool has(dnnl::cpu_isa isa) {
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
}

}  // namespace

std::string description() {
  return fmt::format("oneDNN {}.{}.{}", dnnl::version()->major, dnnl::version()->minor, dnnl::version()->patch);
}

bool supports(DType dtype) {
  return dtype == DType::f32 || (dtype == DType::bf16 && has(dnnl::cpu_isa::avx512_core_bf16));
}

bool uses_avx512() { return has(dnnl::cpu_isa::avx512_core); }

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

dnnl::memory::data_type data_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Descriptor describe(const View& view) {
  if (!view.present()) return {};
  return {dnnl::memory::dims(view.shape.begin(), view.shape.end()), data_type(view.dtype),
          dnnl::memory::dims(view.strides.begin(), view.strides.end())};
}

Descriptor any_layout(const Descriptor& descriptor) {
  return {descriptor.get_dims(), descriptor.get_data_type(), dnnl::memory::format_tag::any};
}

Primitive::Primitive(const dnnl::primitive_desc_base& description)
    : primitive_(description.get()), scratchpad_(description.scratchpad_desc()) {}

Primitive Primitive::reorder(const Descriptor& from, const Descriptor& to) {
  return Primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()));
}

void Primitive::run(std::initializer_list<Argument> arguments) const {
  thread_local const dnnl::stream stream(engine());
  constexpr int kMostArguments = 5;
  std::array<dnnl::memory, kMostArguments> memories;
  std::array<dnnl_exec_arg_t, kMostArguments> bound{};
  int count = 0;
  const auto bind = [&](const Argument& argument) {
    if (argument.data == nullptr) return;
    memories.at(count) = dnnl::memory(argument.descriptor, engine(), argument.data);
    bound.at(count) = {argument.id, memories[count].get()};
    ++count;
  };
  for (const Argument& argument : arguments) bind(argument);
  const std::size_t scratch_bytes = scratchpad_.get_size();
  const Buffer scratch = scratch_bytes > 0 ? Buffer(cpu_backend().allocator(), scratch_bytes) : Buffer();
  bind({DNNL_ARG_SCRATCHPAD, scratchpad_, scratch.data()});
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.get(), stream.get(), count, bound.data()),
                          "could not execute a primitive");
}

}  // namespace spool::cpu::onednn
