#pragma once

#include <cstdint>
#include <span>

#include "ksubset/codec/detail/group_statistics.hpp"
#include "ksubset/core/any_view.hpp"

// The checked arguments of a call, which the CPU and the GPU share.

namespace ksubset::detail {

/// A matrix as `count` groups of `items` each, whose codes take `words` each.
struct CodeGroups {
  Layout layout;
  Index count = 0;
  Index items = 0;
  Index words = 0;
  bool per_row = false;
  /// Whether the items of a group are side by side in memory.
  bool contiguous = false;

  CodeGroups() = default;
  CodeGroups(const Layout& matrix, const QuantizeOptions& options)
      : layout(matrix),
        count(options.per_row ? matrix.rows : 1),
        items(options.per_row ? matrix.cols : matrix.rows * matrix.cols),
        words(packed_words(items, options.bits)),
        per_row(options.per_row),
        contiguous((matrix.cols <= 1 || matrix.col_stride == 1) &&
                   (per_row || matrix.rows <= 1 ||
                    (matrix.row_stride == matrix.cols &&
                     (matrix.block_rows == 0 ||
                      matrix.block_stride == matrix.block_rows * matrix.cols)))) {}

  /// Where an item lies, in elements from the start of the matrix.
  [[nodiscard]] KSUBSET_HD Index offset(Index group, Index item) const {
    if (contiguous) return (per_row ? layout.row_offset(group) : 0) + item;
    if (per_row) return layout.row_offset(group) + item * layout.col_stride;
    return layout.row_offset(item / layout.cols) + item % layout.cols * layout.col_stride;
  }

  /// The position of the Philox block that holds an item's draw.
  [[nodiscard]] KSUBSET_HD std::uint64_t draw_block(Index group, Index item) const {
    return static_cast<std::uint64_t>(group * ceil_div(items, kDrawsPerBlock) +
                                      item / kDrawsPerBlock);
  }
};

/// What encoding and decoding have in common.
struct CodecCall {
  const char* function;
  CodeFormat format;
  CodeGroups groups;
  AnyInput parameters;

  CodecCall(const char* name, const char* matrix_name, const Layout& matrix, const void* data,
            const QuantizeOptions& options, const AnyInput& stored,
            std::span<const std::uint32_t> words)
      : function(name), format(CodeFormat::of(name, options)), parameters(stored) {
    const QuantizedSize size = quantized_size(matrix.rows, matrix.cols, options);
    if (data == nullptr && size.words != 0) fail(function, matrix_name, " has no data");
    check_shape(function, "parameters", stored, size.parameters, 1);
    if (stored.element_bytes() == 2) fail(function, "parameters must be floats or doubles");
    if (std::ssize(words) != size.words) {
      fail(function, "there are ", words.size(), " words, but must be ", size.words,
           " (see quantized_size)");
    }
    groups = CodeGroups(matrix, options);
  }

  [[nodiscard]] KSUBSET_HD GroupParameters read_parameters(Index group) const {
    if (format.adaptive()) return {{parameters.get(group)}};
    return {{parameters.get(2 * group), parameters.get(2 * group + 1)}};
  }
};

struct QuantizeCall : CodecCall {
  AnyInput x;
  /// The same memory as `parameters`, where the call is to fit them.
  AnyOutput fitted;
  bool fit = false;
  std::uint32_t* words;

  QuantizeCall(const char* name, const AnyInput& items, const QuantizeOptions& options,
               const AnyInput& given, std::span<std::uint32_t> out)
      : CodecCall(name, "x", items, items.data, options, given, out), x(items), words(out.data()) {
    const bool wide = x.type == ScalarType::float64;
    if (groups.count != 0 && wide != (given.type == ScalarType::float64)) {
      fail(function, "parameters must be ",
           wide ? "doubles, as x is" : "floats, unless x is double");
    }
  }

  static QuantizeCall fitting(const AnyInput& items, const QuantizeOptions& options,
                              const AnyOutput& parameters, std::span<std::uint32_t> out) {
    AnyInput readable;
    static_cast<Layout&>(readable) = parameters;
    readable.data = parameters.data;
    readable.type = parameters.type;
    QuantizeCall call("quantize", items, options, readable, out);
    call.fitted = parameters;
    call.fit = true;
    return call;
  }

  [[nodiscard]] KSUBSET_HD double centre(Index group) const {
    if (format.clipping != Clipping::laplace || groups.items == 0) return 0;
    return moment_centre(x.load(groups.offset(group, 0)),
                         x.load(groups.offset(group, groups.items - 1)));
  }

  /// A group's parameters as they will be stored, and so as the decoder will see them.
  [[nodiscard]] KSUBSET_HD GroupParameters parameters_for(Index group,
                                                          const GroupStatistics& seen) const {
    const GroupParameters exact = fit_parameters(format, seen, groups.items, centre(group));
    if (x.type == ScalarType::float64) return exact;
    return {{static_cast<float>(exact.value[0]), static_cast<float>(exact.value[1])}};
  }

  KSUBSET_HD void write_parameters(Index group, const GroupParameters& values) const {
    if (format.adaptive()) return fitted.set(group, 0, values.value[0]);
    fitted.set(2 * group, 0, values.value[0]);
    fitted.set(2 * group + 1, 0, values.value[1]);
  }
};

struct DequantizeCall : CodecCall {
  AnyOutput out;
  const std::uint32_t* words;

  DequantizeCall(std::span<const std::uint32_t> packed, const QuantizeOptions& options,
                 const AnyInput& given, const AnyOutput& items)
      : CodecCall("dequantize", "out", items, items.data, options, given, packed),
        out(items),
        words(packed.data()) {}
};

}  // namespace ksubset::detail
