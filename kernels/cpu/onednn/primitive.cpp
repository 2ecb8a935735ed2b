#include "kernels/cpu/onednn/primitive.h"

#include <array>
#include <atomic>

#include "kernels/cpu/onednn/onednn.h"

namespace spool::cpu::onednn {
namespace {

bool has(dnnl::cpu_isa isa) {
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
}

/// The library that is loaded need not be the build that Spool was linked to. With TBB or a thread pool it would
/// ignore Spool's number of threads, and with SYCL it would return before a result is there.
bool runs_on_openmp() {
  static const bool is_openmp = dnnl::version()->cpu_runtime == DNNL_RUNTIME_OMP;
  return is_openmp;
}

// oneDNN makes its static objects at their first use, so they are destroyed before a user's global, whose destructor
// may still run ops. `exit` first destroys its thread's thread-local objects, which is how that thread learns to stay
// away from oneDNN. For a thread that has none of these, there is a static one.
thread_local bool is_thread_ending = false;
std::atomic<bool> is_process_ending = false;

struct EndOfThread {
  ~EndOfThread() { is_thread_ending = true; }
};

struct EndOfProcess {
  ~EndOfProcess() { is_process_ending = true; }
};

/// The thread that loads Spool is the likeliest to call `exit`, even if it never runs a primitive.
[[maybe_unused]] const bool kWatchesLoadingThread = [] {
  thread_local const EndOfThread end;
  return true;
}();

struct ThreadStream {
  dnnl::stream stream{engine()};
  EndOfThread end;
};

}  // namespace

std::string description() {
  if (!runs_on_openmp()) return "no oneDNN (the one that was loaded is not built for OpenMP)";
  return fmt::format("oneDNN {}.{}.{}", dnnl::version()->major, dnnl::version()->minor, dnnl::version()->patch);
}

bool supports(DType dtype) {
  if (is_thread_ending || is_process_ending.load(std::memory_order_relaxed) || !runs_on_openmp()) return false;
  // Without VNNI, its sums of products saturate at 16 bits.
  if (dtype == DType::i8) return has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
  return dtype == DType::f32 || (dtype == DType::bf16 && has(dnnl::cpu_isa::avx512_core_bf16));
}

bool uses_avx512() { return has(dnnl::cpu_isa::avx512_core); }

const dnnl::engine& engine() {
  static const auto& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

dnnl::memory::data_type data_type(DType dtype) {
  using enum dnnl::memory::data_type;
  switch (dtype) {
    case DType::u8:
      return u8;
    case DType::i8:
      return s8;
    case DType::i32:
      return s32;
    case DType::bf16:
      return bf16;
    default:
      return f32;
  }
}

Descriptor describe(const View& view) {
  if (!view.present()) return {};
  return {dnnl::memory::dims(view.shape.begin(), view.shape.end()), data_type(view.dtype),
          dnnl::memory::dims(view.strides.begin(), view.strides.end())};
}

Descriptor any_layout(const Descriptor& descriptor) {
  return {descriptor.get_dims(), descriptor.get_data_type(), dnnl::memory::format_tag::any};
}

std::uint64_t layout_number(Descriptor descriptor) {
  const std::vector<std::uint8_t> blob = descriptor.get_blob();
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(blob.data()), blob.size()});
}

Primitive::Primitive(const dnnl::primitive_desc_base& description)
    : primitive_(description.get()), scratchpad_(description.scratchpad_desc()) {}

Primitive Primitive::reorder(const Descriptor& from, const Descriptor& to) {
  return Primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()));
}

void Primitive::run(Runner& runner, std::initializer_list<Argument> arguments) const {
  thread_local const ThreadStream own;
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
  if (scratch_bytes > 0) bind({DNNL_ARG_SCRATCHPAD, scratchpad_, runner.allocate(scratch_bytes)});
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.get(), own.stream.get(), count, bound.data()),
                          "could not execute a primitive");
  static const EndOfProcess end;
}

}  // namespace spool::cpu::onednn
