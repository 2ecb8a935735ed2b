#include "src/io/torch/pickle.h"

#include <cstring>
#include <map>

namespace spool::pickle {
namespace {

/// Under the names that Python's `pickletools` gives them.
enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  inst = 'i',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  empty_set = 0x8f,
  frozenset = 0x91,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

class Parser {
 public:
  Parser(const InputFile& file, const std::function<std::string(std::uint64_t)>& read,
         const std::function<void(const std::string&)>& check_global)
      : file_(file), read_(read), check_global_(check_global), plain_(&result_.objects.emplace_back()) {}

  Pickle parse() && {
    for (std::int64_t count = 0; count < kMostInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::stop) {
        result_.root = pop();
        return std::move(result_);
      }
      execute(opcode);
    }
    file_.refuse("its pickle has more than the limit of {} instructions", kMostInstructions);
  }

 private:
  void execute(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case proto: bytes(1); return;
      case frame: bytes(8); return;
      case mark: return marks_.push_back(stack_.size());
      case pop: case build: this->pop(); return;

      case none: return push_plain(0);
      case binfloat: return push_plain(8);
      case short_binbytes: return push_plain(number(1));
      case binbytes: return push_plain(number(4));
      case newfalse: return push({Kind::integer, 0});
      case newtrue: return push({Kind::integer, 1});
      case binint1: return push({Kind::integer, static_cast<std::int64_t>(number(1))});
      case binint2: return push({Kind::integer, static_cast<std::int64_t>(number(2))});
      case binint: return push_signed(4);
      case long1: return push_signed(number(1));
      case short_binstring: case short_binunicode: return push({.kind = Kind::string, .text = bytes(number(1))});
      case binstring: case binunicode: return push({.kind = Kind::string, .text = bytes(number(4))});

      case empty_tuple: case empty_list: return push({Kind::list});
      case tuple1: return push_tuple(1);
      case tuple2: return push_tuple(2);
      case tuple3: return push_tuple(3);
      case tuple: return push_tuple(count_since_mark());
      case append: return extend(Kind::list, 1);
      case appends: return extend(Kind::list, count_since_mark());
      case empty_dict: return push({Kind::dict});
      case setitem: return extend(Kind::dict, 2);
      case setitems: return extend(Kind::dict, count_since_mark());

      case binput: return remember(number(1));
      case long_binput: return remember(number(4));
      case memoize: return remember(memo_.size());
      case binget: return recall(number(1));
      case long_binget: return recall(number(4));

      case global: return push_global(name_in_lines());
      case stack_global: return push_global(name_on_stack());
      case reduce: case newobj: return push_call();
      case binpersid: return push({.kind = Kind::persistent, .arguments = this->pop()});

      // These make objects without a global, and are refused as protocol 2 names them.
      case empty_set: check_global_("builtins.set"); break;
      case frozenset: check_global_("builtins.frozenset"); break;
      case bytearray8: check_global_("builtins.bytearray"); break;
      case inst: check_global_(name_in_lines()); break;
      default: break;
    }
    // clang-format on
    file_.refuse("its pickle is damaged, or holds more than tensors: it has the instruction {:#04x}",
                 static_cast<int>(opcode));
  }

  void require(bool condition, std::string_view otherwise) const {
    if (!condition) file_.refuse("its pickle is damaged: {}", otherwise);
  }

  std::string bytes(std::uint64_t count) {
    result_.bytes += count;
    if (result_.bytes > kMostBytes) file_.refuse("its pickle takes more than the limit of {} bytes", kMostBytes);
    return read_(count);
  }

  /// Little-endian, of up to eight bytes.
  std::uint64_t number(std::uint64_t width) {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes(width).data(), width);
    return value;
  }

  std::string line() {
    std::string text;
    for (std::string next = bytes(1); next != "\n"; next = bytes(1)) text += next;
    return text;
  }

  std::string name_in_lines() {
    const std::string module = line();
    return module + "." + line();
  }

  std::string name_on_stack() {
    const std::vector<Object*> words = take(2);
    require(words[0]->kind == Kind::string && words[1]->kind == Kind::string, "a global's name is not text");
    return words[0]->text + "." + words[1]->text;
  }

  void require_on_stack(std::size_t count) const {
    require(stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count, "an instruction lacks its operands");
  }

  Object* top() const {
    require_on_stack(1);
    return stack_.back();
  }

  Object* pop() { return take(1)[0]; }

  std::vector<Object*> take(std::size_t count) {
    require_on_stack(count);
    std::vector<Object*> taken(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return taken;
  }

  /// Also removes the mark.
  std::size_t count_since_mark() {
    require(!marks_.empty(), "a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void push(Object object) { stack_.push_back(&result_.objects.emplace_back(std::move(object))); }
  void push_tuple(std::size_t count) { push({.kind = Kind::list, .items = take(count)}); }

  void push_plain(std::uint64_t width) {
    bytes(width);
    stack_.push_back(plain_);
  }

  void push_signed(std::uint64_t width) {
    if (width > sizeof(std::int64_t)) return push_plain(width);
    const std::uint64_t unused_bits = (64 - 8 * width) % 64;
    push({Kind::integer, static_cast<std::int64_t>(number(width) << unused_bits) >> unused_bits});
  }

  void push_global(std::string name) {
    check_global_(name);
    push({.kind = Kind::global, .text = std::move(name)});
  }

  void push_call() {
    const std::vector<Object*> operands = take(2);
    require(operands[0]->kind == Kind::global && operands[1]->kind == Kind::list, "a call has the wrong operands");
    push({.kind = Kind::call, .text = operands[0]->text, .arguments = operands[1]});
  }

  void extend(Kind kind, std::size_t count) {
    const std::vector<Object*> added = take(count);
    Object& target = *top();
    const bool is_dict = target.kind == Kind::dict || target.kind == Kind::call;
    require(kind == Kind::dict ? is_dict && count % 2 == 0 : target.kind == kind, "items do not fit their container");
    target.items.insert(target.items.end(), added.begin(), added.end());
  }

  void remember(std::uint64_t key) { memo_[key] = top(); }

  void recall(std::uint64_t key) {
    const auto entry = memo_.find(key);
    require(entry != memo_.end(), "it refers to an object that it has not made");
    stack_.push_back(entry->second);
  }

  const InputFile& file_;
  const std::function<std::string(std::uint64_t)>& read_;
  const std::function<void(const std::string&)>& check_global_;
  Pickle result_;
  Object* plain_;  ///< All plain values are this one object.
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Object*> memo_;
};

}  // namespace

Pickle parse(const InputFile& file, const std::function<std::string(std::uint64_t)>& read,
             const std::function<void(const std::string&)>& check_global) {
  return Parser(file, read, check_global).parse();
}

}  // namespace spool::pickle
