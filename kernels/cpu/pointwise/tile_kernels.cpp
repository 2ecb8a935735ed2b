#include "kernels/cpu/pointwise/tile_kernels.h"

#include <functional>
#include <numeric>
#include <type_traits>
#include <utility>

#include "kernels/cpu/simd_targets.h"
#include "src/ir/convert.h"
#include "src/ir/reducer_identity.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pointwise/tile_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

/// The formulas, evaluated in the scope of the functions that they are written in.
template <class T>
struct Formulas : Simd<T> {
  using Base = Simd<T>;
  using Base::choose, Base::either, Base::is_nan, Base::negated, Base::magnitude, Base::round_down, Base::exp,
      Base::log, Base::sqrt, Base::sin, Base::cos, Base::tanh, Base::power, Base::fmod, Base::floored_quotient,
      Base::floored_remainder, Base::as_bfloat16, Base::as_float16, Base::round_to_even, Base::expm1, Base::log1p,
      Base::erf, Base::asin, Base::atan, Base::atan2, Base::both_bits, Base::checked_probability;
  using typename Base::Vector;

  template <Formula kFormula>
  static HWY_INLINE Vector evaluate(Vector a, [[maybe_unused]] Vector b, [[maybe_unused]] Vector c) {
    [[maybe_unused]] const Vector zero = Base::splat(0);
    [[maybe_unused]] const Vector one = Base::splat(1);
    constexpr bool any = true;
    constexpr bool real = kIsReal<T>;
    constexpr bool integer = !real;
    if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && real) {
      // The same as the formulas, since these instructions give their second operand unless the first one wins.
      if constexpr (kFormula == Formula::maximum) return choose(a == a, hn::Max(a, b), a);
      if constexpr (kFormula == Formula::minimum) return choose(a == a, hn::Min(a, b), a);
    }
#define SPOOL_CASE(name, arity, domain, expression) \
  if constexpr (kFormula == Formula::name && (domain)) return expression;
    SPOOL_FORMULAS(SPOOL_CASE)
#undef SPOOL_CASE
    return zero;
  }
};

/// Reads one row of a tile, which may be a single value repeated.
template <class T>
struct RowReader {
  explicit HWY_INLINE RowReader(const Plane& plane)
      : row(plane.row<T>(0)), stride(plane.row_stride), repeated(plane.column_stride == 0) {}

  HWY_INLINE auto operator()(int64_t column, int count, T padding) const {
    return repeated ? Simd<T>::splat(*row) : Simd<T>::load(row + column, count, padding);
  }

  const T* row;
  int64_t stride;
  bool repeated;
};

/// With `kNext`, that formula is then applied to the result and a third argument.
template <class T, Formula kFormula, Formula... kNext>
void apply(const Plane* arguments, const Plane& result, Extent extent) {
  // Copies, since the stores could alias the originals.
  constexpr int kSecond = arity(kFormula) > 1 ? 1 : 0;
  constexpr int kThird = arity(kFormula) - 1 + sizeof...(kNext);
  RowReader<T> a(arguments[0]);
  RowReader<T> b(arguments[kSecond]);
  RowReader<T> c(arguments[kThird]);
  T* destination = result.row<T>(0);
  const int64_t row_stride = result.row_stride;
  for (int64_t row = 0; row < extent.rows; ++row, destination += row_stride) {
    // Unused lanes hold 1, which no formula objects to.
    Simd<T>::for_each_vector(extent.columns, [=](int64_t column, int count) HWY_ATTR __attribute__((always_inline)) {
      const auto third = c(column, count, 1);
      auto value = Formulas<T>::template evaluate<kFormula>(a(column, count, 1), b(column, count, 1), third);
      ((value = Formulas<T>::template evaluate<kNext>(value, third, third)), ...);
      Simd<T>::store(value, destination + column, count);
    });
    a.row += a.stride;
    b.row += b.stride;
    c.row += c.stride;
  }
}

/// Copies floats from columns to rows.
void transpose(const Plane& from, const Plane& to, Extent extent) {
  using S = Simd<float>;
  const float* source = from.row<float>(0);
  float* destination = to.row<float>(0);
  const int64_t from_step = from.column_stride;
  const int64_t to_step = to.row_stride;
  for (int64_t column = 0; column < extent.columns; column += S::kLanes) {
    const int columns = static_cast<int>(std::min<int64_t>(extent.columns - column, S::kLanes));
    S::for_each_vector(extent.rows, [&](int64_t row, int rows) HWY_ATTR __attribute__((always_inline)) {
      S::transpose(source + column * from_step + row, from_step, columns, rows, destination + row * to_step + column,
                   to_step, columns);
    });
  }
}

template <class From, class To>
HWY_INLINE void convert_row(const From* source, To* destination, int64_t count) {
  // Compilers do not vectorize these two.
  constexpr bool kWidens = kConvertsHalves && std::is_same_v<From, Float16> && std::is_same_v<To, float>;
  constexpr bool kNarrows = kConvertsHalves && std::is_same_v<From, float> && std::is_same_v<To, Float16>;
  int64_t done = 0;
  if constexpr (kWidens || kNarrows) {
    using S = Simd<std::conditional_t<kWidens, To, From>>;
    const typename S::Tag floats;
    const hn::Rebind<hwy::float16_t, typename S::Tag> halves;
    for (; done + S::kLanes <= count; done += S::kLanes) {
      if constexpr (kWidens) {
        const auto narrow = hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(source + done));
        hn::StoreU(hn::PromoteTo(floats, narrow), floats, destination + done);
      } else {
        const auto narrow = hn::DemoteTo(halves, hn::LoadU(floats, source + done));
        hn::StoreU(narrow, halves, reinterpret_cast<hwy::float16_t*>(destination + done));
      }
    }
  }
#pragma omp simd
  for (int64_t index = done; index < count; ++index) destination[index] = convert<To>(source[index]);
}

template <class From, class To>
void move(const Plane& from, const Plane& to, Extent extent) {
  const int64_t from_step = from.column_stride;
  const int64_t to_step = to.column_stride;
  constexpr bool kCopiesFloats = std::is_same_v<From, float> && std::is_same_v<To, float>;
  if (kCopiesFloats && from_step > 1 && from.row_stride == 1 && to_step == 1 &&
      std::min(extent.rows, extent.columns) >= 4)
    return transpose(from, to, extent);
  // With rows as short as an image's colours, the longer loop goes inside.
  if (extent.columns < 4 && extent.rows >= 16) {
    return move<From, To>({from.data, from_step, from.row_stride}, {to.data, to_step, to.row_stride},
                          {extent.columns, extent.rows});
  }
  for (int64_t row = 0; row < extent.rows; ++row) {
    const From* source = from.row<From>(row);
    To* destination = to.row<To>(row);
    if (from_step == 1 && to_step == 1) {
      convert_row(source, destination, extent.columns);
    } else if (from_step == 0 && to_step == 1) {
      const To value = convert<To>(*source);
#pragma omp simd
      for (int64_t column = 0; column < extent.columns; ++column) destination[column] = value;
    } else {
      for (int64_t column = 0; column < extent.columns; ++column) {
        destination[column * to_step] = convert<To>(source[column * from_step]);
      }
    }
  }
}

/// Within a tile, values are folded in their own type; across tiles, in a wider one.
template <class T, Reducer kReducer>
struct Accumulator {
  using S = Simd<T>;
  using Vector = typename S::Vector;
  using Total = std::conditional_t<kIsReal<T>, double, T>;
  static constexpr T kIdentity = reduction_identity<T>(kReducer);

  static HWY_INLINE Vector fold(Vector a, Vector b) {
    return Formulas<T>::template evaluate<formula_of(kReducer)>(a, b, b);
  }

  static HWY_INLINE Total fold(Total a, Total b) { return folded(kReducer, a, b); }

  static HWY_INLINE T fold_lanes(Vector vector) {
    const typename S::Tag tag;
    if (kReducer == Reducer::product) {
      std::array<T, S::kLanes> lanes;
      hn::StoreU(vector, tag, lanes.data());
      return std::accumulate(lanes.begin(), lanes.end(), T{1}, std::multiplies());
    }
    if (kReducer == Reducer::sum || !hn::AllFalse(tag, S::is_nan(vector))) return S::sum_of_lanes(vector);
    return hn::GetLane(kReducer == Reducer::max ? hn::MaxOfLanes(tag, vector) : hn::MinOfLanes(tag, vector));
  }

  /// In four chains, since a fold must wait for the one before it.
  template <class Load>
  static HWY_INLINE Vector fold_all(int64_t count, Load load) {
    Vector partial = S::splat(kIdentity);
    int64_t done = 0;
    if (count >= 4) {
      Vector chains[4] = {load(0), load(1), load(2), load(3)};
      for (done = 4; done + 4 <= count; done += 4) {
#pragma GCC unroll 4
        for (int chain = 0; chain < 4; ++chain) chains[chain] = fold(chains[chain], load(done + chain));
      }
      partial = fold(fold(chains[0], chains[1]), fold(chains[2], chains[3]));
    }
    for (; done < count; ++done) partial = fold(partial, load(done));
    return partial;
  }

  static void along_rows(const Plane& values, const Plane& totals, Extent extent) {
    for (int64_t row = 0; row < extent.rows; ++row) {
      const T* source = values.row<T>(row);
      const int64_t whole = extent.columns / S::kLanes;
      Vector partial = fold_all(
          whole, [&](int64_t index) HWY_ATTR { return S::load(source + index * S::kLanes, S::kLanes, kIdentity); });
      if (const int rest = extent.columns % S::kLanes; rest > 0)
        partial = fold(partial, S::load(source + whole * S::kLanes, rest, kIdentity));
      Total& total = *totals.row<Total>(row);
      total = fold(total, fold_lanes(partial));
    }
  }

  static HWY_INLINE void into_row(const T* values, Total* totals, int64_t columns) {
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column) totals[column] = fold(totals[column], values[column]);
  }

  static void across_rows(const Plane& values, const Plane& totals, Extent extent) {
    S::for_each_vector(extent.columns, [&](int64_t column, int count) HWY_ATTR __attribute__((always_inline)) {
      const Vector partial = fold_all(
          extent.rows, [&](int64_t row) HWY_ATTR { return S::load(values.row<T>(row) + column, count, kIdentity); });
      std::array<T, S::kLanes> partials;
      S::store(partial, partials.data(), S::kLanes);
      into_row(partials.data(), totals.row<Total>(0) + column, count);
    });
  }

  static void run(const Plane& values, const Plane& totals, Extent extent) {
    if (totals.column_stride == 0) return along_rows(values, totals, extent);
    if (totals.row_stride == 0 && extent.rows > 1) return across_rows(values, totals, extent);
    for (int64_t row = 0; row < extent.rows; ++row)
      into_row(values.row<T>(row), totals.row<Total>(row), extent.columns);
  }
};

template <class T, std::size_t... kIndex>
constexpr decltype(TileKernels::apply_pair) pair_kernels(std::index_sequence<kIndex...> /*indices*/) {
  if constexpr (std::is_same_v<T, float>)
    return {apply<T, kFormulaPairs[kIndex].first, kFormulaPairs[kIndex].second>...};
  return {};
}

template <class T, class... Stored>
constexpr TileKernels make_kernels() {
  return {
#define SPOOL_ENTRY(name, arity, domain, expression) apply<T, Formula::name>,
      {SPOOL_FORMULAS(SPOOL_ENTRY)},
#undef SPOOL_ENTRY
      pair_kernels<T>(std::make_index_sequence<kFormulaPairs.size()>()),
      {move<Stored, T>...},
      {move<T, Stored>...},
      {Accumulator<T, Reducer::sum>::run, Accumulator<T, Reducer::max>::run, Accumulator<T, Reducer::min>::run,
       Accumulator<T, Reducer::product>::run},
  };
}

template <class T>
constexpr TileKernels kKernels = make_kernels<T, Boolean, std::uint8_t, std::int8_t, std::int16_t, std::int32_t,
                                              std::int64_t, Float16, BFloat16, float, double>();

}  // namespace

const TileKernels* select_kernels(DType arithmetic) {
  if (arithmetic == DType::f32) return &kKernels<float>;
  return arithmetic == DType::f64 ? &kKernels<double> : &kKernels<std::int64_t>;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(select_kernels);

const TileKernels& tile_kernels(DType arithmetic) { return *HWY_DYNAMIC_DISPATCH(select_kernels)(arithmetic); }

}  // namespace spool::cpu
#endif
