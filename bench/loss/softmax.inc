// The baseline: fused softmax cross-entropy, forward and backward, on the library's own vector
// helpers and with the same prefetching. Three passes and one exp an item. Returns the mean loss.

inline double softmax_cross_entropy(const float* scores, const Index* target, Index rows,
                                    Index cols, float* gradient) {
  constexpr Index kWidth = kLanes<float>;
  const auto masked = static_cast<float>(-kInf);
  const Index whole = cols / kWidth * kWidth;
  const float share = 1 / static_cast<float>(rows);
  double total = 0;
  for (Index row = 0; row < rows; ++row, scores += cols, gradient += cols) {
    const Vec<float> rest = load_first(scores + whole, cols - whole, masked);
    Vec<float> tops[4] = {rest, rest, rest, rest};
    Index i = 0;
    for (; i + 4 * kWidth <= whole; i += 4 * kWidth) {
      KSUBSET_UNROLL
      for (int part = 0; part < 4; ++part)
        tops[part] = max(load(scores + i + part * kWidth), tops[part]);
    }
    for (; i < whole; i += kWidth) tops[0] = max(load(scores + i), tops[0]);
    const float top = max_lanes(max(max(tops[0], tops[1]), max(tops[2], tops[3])));

    constexpr float kLog2E = 1.442695F;
    Vec<float> sums = exp2((rest - top) * kLog2E);
    for (i = 0; i < whole; i += kWidth) {
      __builtin_prefetch(scores + cols + i, 0, 2);
      const Vec<float> weight = exp2((load(scores + i) - top) * kLog2E);
      store(gradient + i, weight);
      sums += weight;
    }
    const float sum = sum_lanes(sums);
    const float factor = share / sum;
    for (i = 0; i < whole; i += kWidth) store(gradient + i, load(gradient + i) * factor);
    if (whole < cols) {
      i = cols - kWidth;  // Rows are at least a vector long.
      store(gradient + i, exp2((load(scores + i) - top) * kLog2E) * factor);
    }
    gradient[target[row]] -= share;
    total += std::log(sum) + top - scores[target[row]];
  }
  return total / static_cast<double>(rows);
}
