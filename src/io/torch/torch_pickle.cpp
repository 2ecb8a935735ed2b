#include "src/io/torch/torch_pickle.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "src/io/weights_file.h"

namespace spool {
namespace {

using pickle::Kind;
using pickle::Object;

constexpr int kDeepestNesting = 32;
constexpr std::size_t kMostTensors = 1'000'000;
constexpr std::size_t kLongestName = 1024;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";
/// All take a storage, an offset, sizes and strides first. The last takes a dtype as its seventh argument.
constexpr std::array<std::string_view, 3> kTensorMakers{
    "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3"};
/// These take a tensor first.
constexpr std::array<std::string_view, 2> kParameterMakers{"torch._utils._rebuild_parameter",
                                                           "torch._utils._rebuild_parameter_with_state"};
/// Plain values that a training checkpoint often holds, such as a scheduler's milestones. They are left out.
constexpr std::array<std::string_view, 3> kPlainValues{"collections.Counter", "torch.device", "torch.Size"};

struct ElementType {
  std::string_view name;
  std::string_view storage;  ///< Newer types have no class of storage, and use the untyped one.
  int size;
  std::optional<DType> dtype = std::nullopt;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"bool", "BoolStorage", 1, DType::boolean},
    {"uint8", "ByteStorage", 1, DType::u8},
    {"int8", "CharStorage", 1, DType::i8},
    {"int16", "ShortStorage", 2, DType::i16},
    {"int32", "IntStorage", 4, DType::i32},
    {"int64", "LongStorage", 8, DType::i64},
    {"float16", "HalfStorage", 2, DType::f16},
    {"bfloat16", "BFloat16Storage", 2, DType::bf16},
    {"float32", "FloatStorage", 4, DType::f32},
    {"float64", "DoubleStorage", 8, DType::f64},
    {"complex64", "ComplexFloatStorage", 8},
    {"complex128", "ComplexDoubleStorage", 16},
    {"complex32", "", 4},
    {"uint16", "", 2},
    {"uint32", "", 4},
    {"uint64", "", 8},
    {"float8_e4m3fn", "", 1},
    {"float8_e4m3fnuz", "", 1},
    {"float8_e5m2", "", 1},
    {"float8_e5m2fnuz", "", 1},
    {"float8_e8m0fnu", "", 1},
    {"float4_e2m1fn_x2", "", 1},
});

/// For the global of a dtype or of a class of storage, and else null.
const ElementType* element_type(std::string_view global) {
  if (global == kUntypedStorage) global = "torch.uint8";
  const std::size_t dot = global.rfind('.');
  const std::string_view module = global.substr(0, dot);
  const std::string_view name = global.substr(dot + 1);
  if (name.empty() || (module != "torch" && module != "torch.cuda")) return nullptr;
  const auto* found = std::ranges::find_if(
      kElementTypes, [&](const ElementType& each) { return each.name == name || each.storage == name; });
  return found == kElementTypes.end() ? nullptr : found;
}

bool is_among(std::string_view global, const auto& globals) { return std::ranges::count(globals, global) > 0; }

/// A file's words, made fit for a terminal.
std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 200));
  std::ranges::replace_if(shown, [](unsigned char each) { return each < ' ' || each > '~'; }, '?');
  return shown;
}

class Collector {
 public:
  Collector(const InputFile& file, const pickle::Pickle& pickle) : file_(file), visits_left_(4 * pickle.bytes + 4096) {
    // The legacy format stores every storage that is named, also if no tensor that is collected has it.
    for (const Object& object : pickle.objects) {
      if (object.kind == Kind::persistent) note_storage(*object.arguments);
    }
    collect(*pickle.root, "", 0);
  }

  TorchContents take() && { return std::move(contents_); }

 private:
  void require(bool condition, std::string_view what) const {
    if (!condition) file_.refuse("it is damaged: {} is not as torch.save writes it", what);
  }

  const Object& item(const Object& list, std::size_t index, Kind kind, std::string_view what) const {
    require(list.kind == Kind::list && index < list.items.size() && list.items[index]->kind == kind, what);
    return *list.items[index];
  }

  std::int64_t count_at(const Object& list, std::size_t index, std::string_view what) const {
    const std::int64_t count = item(list, index, Kind::integer, what).integer;
    require(count >= 0, what);
    return count;
  }

  const ElementType& type_at(const Object& list, std::size_t index) const {
    const ElementType* type = element_type(item(list, index, Kind::global, "a dtype").text);
    require(type != nullptr, "a dtype");
    return *type;
  }

  /// A reference is ("storage", class, key, device, elements), and in the legacy format also a part of that or None.
  const std::string& key_of(const Object& reference) const {
    const std::string& key = item(reference, 2, Kind::string, "a storage's key").text;
    require(key.size() <= 64, "a storage's key");
    return key;
  }

  void note_storage(const Object& reference) {
    if (const std::string& kind = item(reference, 0, Kind::string, "a reference").text; kind != "storage")
      file_.refuse("it holds a pickled {}, and only tensors are read; save the model's state_dict()", printable(kind));
    if (reference.items.size() > 5 && reference.items[5]->kind != Kind::plain)
      file_.refuse("it has views of storages, which only early PyTorch wrote; save it again with a later one");
    TorchStorage storage{.element_size = type_at(reference, 1).size};
    require(!__builtin_mul_overflow(count_at(reference, 4, "a storage's size"), storage.element_size, &storage.bytes),
            "a storage's size");
    const TorchStorage& first = contents_.storages.emplace(key_of(reference), storage).first->second;
    require(first.bytes == storage.bytes, "a storage's size");
  }

  void collect(const Object& object, const std::string& name, int depth) {
    if (depth > kDeepestNesting) file_.refuse("its dicts and lists nest deeper than the limit of {}", kDeepestNesting);
    const auto visit = [&](const Object& key, const Object& value) {
      // A few bytes of shared containers could otherwise unfold into any number of entries.
      if (visits_left_-- == 0) file_.refuse("its dicts and lists contain each other too many times");
      if (value.kind == Kind::list || value.kind == Kind::dict || value.kind == Kind::call)
        collect(value, name_below(name, key), depth + 1);
    };
    if (object.kind == Kind::list) {
      for (std::int64_t index = 0; const Object* each : object.items) visit({Kind::integer, index++}, *each);
    } else if (object.kind == Kind::dict || (object.kind == Kind::call && object.text == kOrderedDict)) {
      // Python 2 gave an OrderedDict its pairs as an argument.
      if (object.kind == Kind::call && !object.arguments->items.empty()) {
        for (const Object* pair : item(*object.arguments, 0, Kind::list, "an OrderedDict").items) {
          require(pair->kind == Kind::list && pair->items.size() == 2, "an OrderedDict");
          visit(*pair->items[0], *pair->items[1]);
        }
      }
      for (std::size_t index = 0; index < object.items.size(); index += 2)
        visit(*object.items[index], *object.items[index + 1]);
    } else if (object.kind == Kind::call && !is_among(object.text, kPlainValues)) {
      const bool is_parameter = is_among(object.text, kParameterMakers);
      add_tensor(is_parameter ? item(*object.arguments, 0, Kind::call, "a parameter") : object,
                 depth == 0 ? "tensor" : name);
      contents_.nests |= depth > 1;
    }
  }

  std::string name_below(const std::string& name, const Object& key) const {
    if (key.kind != Kind::string && key.kind != Kind::integer)
      file_.refuse("the dict \"{}\" has a key that is neither a string nor an integer", printable(name));
    const std::string word = key.kind == Kind::string ? key.text : std::to_string(key.integer);
    if (name.size() + word.size() >= kLongestName)
      file_.refuse("a name is longer than the limit of {} bytes", kLongestName);
    return name.empty() ? word : name + "." + word;
  }

  void add_tensor(const Object& call, const std::string& name) {
    if (contents_.tensors.size() == kMostTensors)
      file_.refuse("it has more than the limit of {} tensors", kMostTensors);
    if (!names_.insert(name).second) file_.refuse("two tensors have the name {}", printable(name));
    require(is_among(call.text, kTensorMakers), "a call");
    const Object& arguments = *call.arguments;
    const Object& reference = *item(arguments, 0, Kind::persistent, "a tensor's storage").arguments;
    const Object& sizes = item(arguments, 2, Kind::list, "a shape");
    const Object& strides = item(arguments, 3, Kind::list, "a list of strides");
    require(sizes.items.size() == strides.items.size(), "a list of strides");
    const ElementType& type = call.text == kTensorMakers.back() ? type_at(arguments, 6) : type_at(reference, 1);

    TorchTensor& tensor = contents_.tensors.emplace_back(TorchTensor{name, key_of(reference)});
    tensor.obstacle = obstacle_to_reading(type.name, type.dtype.has_value(), sizes.items.size());
    // A last dict has flags that change what the bytes mean.
    if (const Object& last = *arguments.items.back(); last.kind == Kind::dict && !last.items.empty())
      tensor.obstacle = "is a negated or conjugated view; resolve it before saving";
    if (!tensor.obstacle.empty()) return;
    tensor.dtype = *type.dtype;
    tensor.offset = count_at(arguments, 1, "an offset");
    for (std::size_t axis = 0; axis < sizes.items.size(); ++axis) {
      tensor.shape.push_back(count_at(sizes, axis, "a shape"));
      const std::int64_t stride = count_at(strides, axis, "a stride");
      tensor.strides.push_back(tensor.shape.back() > 1 ? stride : 1);
    }
    require_within_storage(tensor);
  }

  void require_within_storage(const TorchTensor& tensor) const {
    if (file_.bytes_of(tensor.dtype, tensor.shape) == 0) return;
    const std::uint64_t elements = contents_.storages.at(tensor.storage_key).bytes / size_of(tensor.dtype);
    std::uint64_t last = tensor.offset;
    bool overflows = false;
    for (int axis = 0; axis < tensor.shape.size(); ++axis) {
      std::uint64_t reach = 0;
      overflows |= __builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) ||
                   __builtin_add_overflow(last, reach, &last);
    }
    if (overflows || last >= elements)
      file_.refuse("it is damaged: {} reaches beyond its storage", printable(tensor.name));
  }

  const InputFile& file_;
  std::uint64_t visits_left_;
  std::set<std::string> names_;
  TorchContents contents_;
};

}  // namespace

pickle::Pickle read_torch_pickle(const InputFile& file, const std::function<std::string(std::uint64_t)>& read) {
  return pickle::parse(file, read, [&](const std::string& global) {
    if (global == kOrderedDict || is_among(global, kTensorMakers) || is_among(global, kParameterMakers) ||
        is_among(global, kPlainValues) || element_type(global) != nullptr) {
      return;
    }
    if (global.starts_with("__torch__."))
      file.refuse("it holds the TorchScript module {}; save its state_dict(), or export it to ONNX", printable(global));
    file.refuse("it holds a pickled {}, and only tensors are read; save the model's state_dict() alone",
                printable(global));
  });
}

TorchContents torch_contents(const InputFile& file, const pickle::Pickle& pickle) {
  return Collector(file, pickle).take();
}

}  // namespace spool
