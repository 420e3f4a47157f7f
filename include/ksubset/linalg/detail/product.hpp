#pragma once

#include "ksubset/core/arena.hpp"
#include "ksubset/core/team.hpp"
#include "ksubset/linalg/conv_shape.hpp"
#include "ksubset/linalg/detail/slices.hpp"
#include "ksubset/linalg/detail/squares.hpp"
#include "ksubset/linalg/sampling.hpp"

// What the CPU and the GPU share of a sampled product. Every pass has the same four steps: weigh
// the items of the axis that is summed over, draw some, gather both operands, make the dense call.
//
//   pass          first        second       items
//   forward       input        weight       input channels of each group
//   grad_input    grad_output  weight       output channels of each group
//   grad_weight   input        grad_output  the batch
//
// A * B is the forward pass with A as (1, K, M, 1) and B as (N, K, 1, 1).

namespace ksubset::detail {

struct Product {
  Operand first;
  /// May be left out while choosing, and then counts as 1 in the weights.
  Operand second;
  bool second_is_weight = true;

  [[nodiscard]] Index groups() const { return first.cut.groups; }
  [[nodiscard]] Index items() const { return first.cut.items(first.tensor.shape); }
};

/// A product that reads every pixel. The caller has checked that the shapes agree.
inline Product product_of(ConvPass pass, const InputTensor& first, const InputTensor& second,
                          Index groups = 1) {
  if (pass == ConvPass::grad_weight) return {{first, {0, 0, 1}}, {second, {0, 0, 1}}, false};
  return {{first, {1, 1, groups}}, {second, {pass == ConvPass::forward ? 1 : 0, 0, groups}}};
}

inline Product product_of(ConvPass pass, const InputTensor& first, const InputTensor& second,
                          const ConvShape& shape) {
  Product product = product_of(pass, first, second, shape.groups);
  if (pass == ConvPass::grad_input) return product;
  product.first.height = {shape.weight.h, shape.output.h, shape.stride.h, shape.padding.h,
                          shape.dilation.h};
  product.first.width = {shape.weight.w, shape.output.w, shape.stride.w, shape.padding.w,
                         shape.dilation.w};
  return product;
}

/// Narrows an image axis to the position nearest its middle that is read, if any is.
inline void probe_axis(InputTensor& tensor, int axis, Reads& reads) {
  const Index size = tensor.shape[axis];
  Index found = -1;
  for (Index tried = 0; tried < size && found < 0; ++tried) {
    const Index position = size / 2 + (tried % 2 == 0 ? tried / 2 : -(tried + 1) / 2);
    if (reads.has(position)) found = position;
  }
  tensor = tensor.slice(axis, found, found < 0 ? 0 : 1);
  reads = {};
}

/// The operands whose norms, multiplied, are the weights.
struct WeightFactors {
  Operand operands[2];
  int count = 0;

  WeightFactors(const Product& product, WeightSource source) {
    add(product.first, false, source);
    if (product.second.tensor.given()) add(product.second, product.second_is_weight, source);
  }

 private:
  void add(Operand operand, bool is_weight, WeightSource source) {
    if (source == WeightSource::uniform || (source == WeightSource::weight && !is_weight)) return;
    if (source == WeightSource::probe && !is_weight) {
      probe_axis(operand.tensor, 2, operand.height);
      probe_axis(operand.tensor, 3, operand.width);
    }
    operands[count++] = operand;
  }
};

/// The operand that is multiplied by the scales. Where that could overflow, which its norms show,
/// it takes less and the other operand takes the rest.
struct ScaledOperand {
  enum class Norms : std::uint8_t { last_weight_factor, read_apart, unknown };

  bool is_second;
  Norms norms = Norms::last_weight_factor;
  /// Half the type's range, so that no rounding passes its end.
  double limit;

  ScaledOperand(const Product& product, WeightSource source)
      : is_second(product.second.tensor.given()),
        limit(product.first.tensor.type == ScalarType::float16   ? 0x1p15
              : product.first.tensor.type == ScalarType::float64 ? 0x1p1023
                                                                 : 0x1p127) {
    if (source == WeightSource::both) return;
    if (source != WeightSource::uniform && is_second && product.second_is_weight) return;
    // These sources exist to save a read, which only the half types are worth.
    norms = product.first.tensor.element_bytes() == 2 ? Norms::read_apart : Norms::unknown;
    if (norms == Norms::read_apart &&
        product.first.tensor.shape.count() < product.second.tensor.shape.count()) {
      is_second = false;
    }
  }

  [[nodiscard]] const Operand& of(const Product& product) const {
    return is_second ? product.second : product.first;
  }

  /// Its part of a scale above 1. Neither part is below 1, so nothing underflows, in the product or
  /// in its gradients. The other operand then overflows only if a term of the estimate does.
  [[nodiscard]] KSUBSET_HD double part_of(double scale, double norm) const {
    if (!(scale * norm > limit)) return scale;
    return greater(ldexp(1.0, ilogb(limit / norm)), 1.0);
  }
};

/// A product's sample, in memory that the caller keeps: the host's or the device's.
struct Choice {
  Index groups = 0;
  Index items = 0;
  /// The most that a group's sample can fill. It is at least 1 if there are items, so the dense
  /// call is never empty.
  Index width = 0;
  /// The capacity for each group: that, and any padding.
  Index slots = 0;
  /// groups x slots. Distinct items in ascending order, then -1.
  Index* index = nullptr;
  /// groups x slots. The scales of an item that was drawn again are added up. 0 beside -1.
  double* scale = nullptr;
  /// groups x slots: what multiplies each operand's slices. The product of the two is `scale`.
  double* first_scale = nullptr;
  double* second_scale = nullptr;
  /// groups x items: those of the ScaledOperand, if they are known.
  double* norms = nullptr;
  /// groups x items: what the sampler was given. Not written if every item is kept.
  double* weights = nullptr;
  /// For each group, the count asked for; written only if Sampling::share is given.
  Index* counts = nullptr;
  /// For each group, the slots that it fills; written only if size_varies.
  Index* sizes = nullptr;
  /// groups x slots: the sample before it is tidied.
  Index* drawn_index = nullptr;
  double* drawn_scale = nullptr;

  Choice() = default;

  /// Checks `sampling`, and takes the arrays from `arena`, which may be one that only counts.
  Choice(const char* function, const Product& product, const Sampling& sampling, Arena& arena,
         Index least_slots = 1)
      : groups(product.groups()), items(product.items()) {
    check_sampling(function, sampling);
    width = lesser(
        greater<Index>(sample_width(sampling.design, items, most_kept(sampling, items)), 1), items);
    slots = lesser(greater(width, least_slots), items);
    index = arena.take<Index>(groups * slots);
    scale = arena.take<double>(groups * slots);
    first_scale = arena.take<double>(groups * slots);
    second_scale = arena.take<double>(groups * slots);
    norms = arena.take<double>(groups * items);
    weights = arena.take<double>(groups * items);
    counts = arena.take<Index>(groups);
    sizes = arena.take<Index>(groups);
    drawn_index = arena.take<Index>(groups * slots);
    drawn_scale = arena.take<double>(groups * slots);
  }

  /// The slots that the dense call needs, given `sizes` in host memory.
  [[nodiscard]] Index slots_for(const Index* host_sizes) const {
    Index most = lesser<Index>(slots, 1);
    for (Index group = 0; group < groups; ++group) most = greater(most, host_sizes[group]);
    return most;
  }
};

/// The sampler's arguments for a choice, and what is left to do to its answer.
struct ProductDraw {
  Choice choice;
  ScaledOperand scaled;
  /// Every item is kept, and the sampler is not called.
  bool all;
  bool adaptive;
  /// If false, the sampler writes the choice itself.
  bool needs_tidying;

  ProductDraw(const Product& product, const Choice& target, const Sampling& sampling)
      : choice(target),
        scaled(product, sampling.weights),
        all(keeps_all(sampling, target.items)),
        adaptive(sampling.share.has_value()),
        needs_tidying(all || size_varies(sampling) || with_replacement(sampling.design) ||
                      !uses_weights(sampling.design) || most_kept(sampling, target.items) == 0) {}

  [[nodiscard]] MatrixView<const double> weights() const {
    return {choice.weights, choice.groups, choice.items};
  }
  [[nodiscard]] VectorView<Index> counts() const { return {choice.counts, choice.groups}; }

  [[nodiscard]] SampleOptions options(const Sampling& sampling) const {
    return {.k = most_kept(sampling, choice.items),
            .design = sampling.design,
            .epsilon = sampling.epsilon,
            .scaled = sampling.scaled,
            .lenient = true,
            .counts = adaptive ? counts() : VectorView<Index>{}};
  }

  [[nodiscard]] SampleOutputs outputs() const {
    Index* index = needs_tidying ? choice.drawn_index : choice.index;
    double* scale = needs_tidying ? choice.drawn_scale : choice.scale;
    return {.index = MatrixView<Index>(index, choice.groups, choice.slots),
            .scale = MatrixView<double>(scale, choice.groups, choice.slots)};
  }

  /// Writes one group's choice from what was drawn. Repeats become one slot, so that putting slices
  /// back adds nothing up. A NaN weight gives a NaN scale even if the design never saw it, or drew
  /// nothing.
  template <class Team>
  KSUBSET_HD void tidy(const Team& team, Index group) const {
    const Index slots = choice.slots;
    Index* index = choice.index + group * slots;
    double* scale = choice.scale + group * slots;
    double zero = 0;
    for (Index i = team.rank(); !all && i < choice.items; i += team.size()) {
      zero += 0 * choice.weights[group * choice.items + i];
    }
    zero = team.sum(zero);
    const bool whole = all || (adaptive && choice.counts[group] == choice.items);
    const Index size = zero != 0 ? 1 : whole ? slots : merge_repeats(team, group);
    for (Index slot = team.rank(); slot < slots; slot += team.size()) {
      if (slot < size && zero == 0 && !whole) continue;
      index[slot] = slot < size ? slot : -1;
      scale[slot] = slot < size ? 1 + zero : 0;
    }
    if (team.rank() == 0) choice.sizes[group] = size;
  }

  /// After the sampler: tidies one group if need be, and divides its scales between the operands.
  /// It does so that neither slice overflows, and neither is scaled down. That needs norms, which
  /// `uniform` weights do not give, nor in the weight gradient `weight` and `probe`. Half types
  /// then read the smaller operand for them; in float and double one operand takes the whole scale.
  template <class Team>
  KSUBSET_HD void finish(const Team& team, Index group) const {
    if (needs_tidying) tidy(team, group);
    team.sync();
    for (Index slot = team.rank(); slot < choice.slots; slot += team.size()) {
      const Index at = group * choice.slots + slot;
      const double scale = choice.scale[at];
      const bool limited = scale > 1 && scaled.norms != ScaledOperand::Norms::unknown;
      const double part =
          limited ? scaled.part_of(scale, choice.norms[group * choice.items + choice.index[at]])
                  : scale;
      const double rest = part < scale ? scale / part : 1;
      choice.first_scale[at] = scaled.is_second ? rest : part;
      choice.second_scale[at] = scaled.is_second ? part : rest;
    }
  }

 private:
  template <class Team>
  [[nodiscard]] KSUBSET_HD Index merge_repeats(const Team& team, Index group) const {
    const Index slots = choice.slots;
    const Index* drawn = choice.drawn_index + group * slots;
    const auto is_new = [drawn](Index j) {
      return drawn[j] >= 0 && (j == 0 || drawn[j] != drawn[j - 1]);
    };
    const Index each = ceil_div(slots, team.size());
    const Index begin = lesser(each * team.rank(), slots);
    const Index end = lesser(begin + each, slots);
    int own = 0;
    for (Index j = begin; j < end; ++j) own += is_new(j) ? 1 : 0;
    Index at = group * slots + team.sum_before(own);
    for (Index j = begin; j < end; ++j) {
      if (!is_new(j)) continue;
      Index repeats = 1;
      while (j + repeats < slots && drawn[j + repeats] == drawn[j]) ++repeats;
      choice.index[at] = drawn[j];
      choice.scale[at++] = static_cast<double>(repeats) * choice.drawn_scale[group * slots + j];
    }
    return team.sum(own);
  }
};

/// The gathers of both operands into tensors of the shapes `cut.with_items(shape, count)`, for any
/// count up to the choice's slots.
struct OperandMoves {
  SliceMove moves[2];

  OperandMoves(const char* function, const Product& product, const Choice& choice,
               const OutputTensor& first, const OutputTensor& second) {
    const Index count = product.first.cut.items(first.shape);
    if (count > choice.slots || count != product.second.cut.items(second.shape)) {
      fail(function, "the gathered operands ", first.shape, " and ", second.shape,
           " must have one count of items, at most ", choice.slots);
    }
    moves[0] = move_of(function, product.first.tensor, product.first.cut,
                       {choice.index, choice.first_scale, choice.slots}, first, false);
    moves[1] = move_of(function, product.second.tensor, product.second.cut,
                       {choice.index, choice.second_scale, choice.slots}, second, false);
  }
};

}  // namespace ksubset::detail
