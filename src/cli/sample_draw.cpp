#include "cli/sample_draw.hpp"

#include "cli/sample_weights.hpp"
#include "cli/text_column.hpp"
#include "io/item_id.hpp"
#include "ksubset/core/out_of_memory.hpp"
#include "ksubset/sampling/stratified.hpp"

namespace ksubset::cli {
namespace {

/// The library refuses these too, but cannot name the file or the options that would help.
void check_enough_items(const SampleOptions& options, const WeightFile& items) {
  const Index needed = with_replacement(options.design) ? std::min<Index>(options.k, 1) : options.k;
  if (needed > items.size()) {
    io::fail(items.name(), "k is ", options.k, ", but it holds only ",
             io::counted(items.size(), "weight"),
             "; set a smaller -k, or draw with replacement by --design multinomial");
  }
  const bool draws_zeros =
      !uses_weights(options.design) || traits(options.design).inclusion == InclusionRule::largest;
  if (needed > items.positive() && options.epsilon == 0 && !draws_zeros) {
    io::fail(items.name(), "k is ", options.k, ", but only ", items.positive(), " of its ",
             io::counted(items.size(), "weight"), items.positive() == 1 ? " is" : " are",
             " positive; set a smaller -k, or give the zeros a chance with --epsilon");
  }
}

/// The strata and the ids of a block's items, in one scan of the file.
class BlockKeys {
 public:
  BlockKeys(const SampleArguments& arguments, WeightFile& file, TextNumbers& labels)
      : labels_(labels) {
    if (!arguments.strata.empty()) strata_.emplace(file.reader(), arguments.strata, file.options());
    if (!arguments.ids.empty()) ids_.emplace(file.reader(), arguments.ids, file.options());
  }

  [[nodiscard]] Index stratum(Index row) const {
    return strata_ ? labels_(strata_->label(row, "stratum"), strata_, row) : 0;
  }

  void append_strata(const WeightBlock& block, std::vector<Index>& numbers) const {
    for (Index i = 0; strata_ && i < block.weights.cols; ++i) numbers.push_back(stratum(i));
  }

  detail::ItemBatch batch(const WeightBlock& block) {
    numbers_.clear();
    for (Index i = 0; ids_ && i < block.weights.cols; ++i) {
      numbers_.push_back(io::item_id(io::decode(ids_->required(i, "id"))));
    }
    const auto ids = ids_ ? VectorView<const Index>(numbers_) : VectorView<const Index>();
    return {"sample", block.weights, ids, block.first_item, block.first_item};
  }

 private:
  TextNumbers& labels_;
  std::optional<TextColumn> strata_;
  std::optional<TextColumn> ids_;
  std::vector<Index> numbers_;
};

class SampleJob {
 public:
  SampleJob(const SampleArguments& arguments, std::uint64_t seed, Executor& executor)
      : arguments_(arguments),
        execution_{.executor = &executor},
        file_(arguments.weights, reading(), arguments.row, reads_again()) {
    drawn_.seed = seed;
    drawn_.options = {.k = std::max<Index>(arguments.k, 0),
                      .design = arguments.design,
                      .epsilon = arguments.epsilon,
                      .scaled = !arguments.unscaled};
    const bool asked = arguments.whole_rows || stratified() || !arguments.ids.empty();
    if (asked && !file_.is_table()) {
      io::fail(file_.name(),
               "is no text table with a column of weights, as --whole-rows, --strata ",
               "and --id-column need");
    }
    const io::MatrixInfo& info = file_.reader().info();
    if (asked || (streams() && file_.is_table() && !info.column_names.empty())) {
      drawn_.columns.emplace(info, arguments.reading);
    }
  }

  DrawnSample run() {
    try {
      streams() ? draw_streaming() : draw_in_memory();
    } catch (const std::invalid_argument& error) {
      // The arguments have been checked, so the file is at fault.
      std::string_view cause = error.what();
      io::fail(file_.name(), cause.substr(cause.starts_with("sample: ") ? 8 : 0));
    }
    drawn_.items = file_.size();
    drawn_.labels = labels_.texts();
    if (arguments_.counts >= 0) drawn_.options.k = std::ssize(drawn_.index);
    return std::move(drawn_);
  }

 private:
  [[nodiscard]] bool stratified() const { return !arguments_.strata.empty(); }
  [[nodiscard]] bool streams() const {
    return traits(arguments_.design).keyed && !arguments_.share && arguments_.epsilon == 0;
  }
  [[nodiscard]] bool shares_k() const { return stratified() && arguments_.counts < 0; }
  [[nodiscard]] bool reads_again() const {
    return streams() ? shares_k() || arguments_.ratio : arguments_.whole_rows || stratified();
  }
  [[nodiscard]] Index min_k() const { return arguments_.min_k < 0 ? 1 : arguments_.min_k; }

  [[nodiscard]] io::ReadOptions reading() const {
    io::ReadOptions options = arguments_.reading;
    options.executor = execution_.executor;
    for (const std::string& column : {arguments_.strata, arguments_.ids}) {
      if (!column.empty()) options.id_columns.push_back(column);
    }
    return options;
  }

  /// Once the file has been scanned.
  void settle_k() {
    if (arguments_.ratio)
      drawn_.options.k = count_from_ratio(file_.size(), *arguments_.ratio, min_k());
    if (!stratified()) check_enough_items(drawn_.options, file_);
  }

  void draw_in_memory() {
    std::vector<float> floats;
    std::vector<double> doubles;
    std::vector<std::string> names;
    std::vector<Index> strata;
    // Not all that a header claims, since a pipe has yet to show that it holds so much.
    const Index reserved = std::clamp<Index>(file_.reader().info().rows, 0, Index{1} << 26);
    const BlockKeys keys(arguments_, file_, labels_);
    const auto take = [&](const WeightBlock& block) {
      const auto append = [&]<class T>(std::vector<T>& all) {
        all.reserve(reserved);
        all.insert(all.end(), block.weights.as<T>(), block.weights.as<T>() + block.weights.cols);
      };
      block.weights.type == detail::ScalarType::float64 ? append(doubles) : append(floats);
      drawn_.named = block.name && !drawn_.columns;
      for (Index i = 0; drawn_.named && i < block.weights.cols; ++i) names.push_back(block.name(i));
      keys.append_strata(block, strata);
    };
    const char* const and_names = arguments_.reading.side_column.empty() ? "" : " and names";
    detail::allocating_for(
        [&] { return io::concat("the weights", and_names, " of ", file_.name()); },
        [&] { file_.scan(take); });

    const InputRows weights = floats.empty() ? InputRows(doubles) : InputRows(floats);
    if (arguments_.share) {
      const Index k =
          adaptive_count(weights, {.share = *arguments_.share, .min_k = min_k()}, {}, execution_);
      drawn_.options.k = arguments_.k < 0 ? k : std::min(k, arguments_.k);
    }
    settle_k();
    detail::allocating_for(
        [&] { return io::concat("a sample of ", drawn_.options.k, " from ", file_.size()); },
        [&] { static_cast<Sample&>(drawn_) = draw_from(weights, strata); });
    if (drawn_.columns) return collect_rows();
    for (std::size_t i = 0; drawn_.named && i < drawn_.index.size(); ++i)
      drawn_.texts.push_back(names[drawn_.index[i]]);
  }

  [[nodiscard]] Sample draw_from(const InputRows& weights, const std::vector<Index>& strata) const {
    SampleOptions options = drawn_.options;
    const RandomState state{drawn_.seed, 0};
    if (!stratified()) {
      return detail::collect_sample(options.design,
                                    sample_width(options.design, weights.cols, options.k),
                                    [&](const SampleOutputs& outputs) {
                                      return sample(weights, options, state, outputs, execution_);
                                    });
    }
    if (arguments_.counts >= 0)
      options.counts = {&arguments_.counts, std::ssize(labels_.texts()), 0};
    return sample(weights, Strata(strata), options, state, {}, execution_);
  }

  void collect_rows() {
    const io::MatrixReader& reader = file_.reader();
    std::vector<std::string>& texts = drawn_.texts;
    file_.scan([&](const WeightBlock& block) {
      while (texts.size() < drawn_.index.size()) {
        const Index i = drawn_.index[texts.size()] - block.first_item;
        if (i >= block.weights.cols) return;
        texts.emplace_back(reader.text_of(i));
      }
    });
  }

  /// Takes a scan of its own, if the counts depend on the whole file.
  std::vector<Index> streamed_counts() {
    if (!reads_again()) return stratified() ? std::vector<Index>() : std::vector{drawn_.options.k};
    std::vector<detail::StratumTally> tallies;
    BlockKeys keys(arguments_, file_, labels_);
    file_.scan([&](const WeightBlock& block) {
      const detail::ItemBatch batch = keys.batch(block);
      for (Index i = 0; stratified() && i < block.weights.cols; ++i) {
        const Index h = keys.stratum(i);
        if (h == std::ssize(tallies)) tallies.emplace_back();
        tallies[h].add(block.weights.get(0, i), batch.id(i));
      }
    });
    settle_k();
    return stratified() ? detail::allocate("sample", tallies, drawn_.options.k)
                        : std::vector{drawn_.options.k};
  }

  void draw_streaming() {
    detail::PriorityStrata highest(streamed_counts(), {drawn_.seed, 0});
    const io::MatrixReader& reader = file_.reader();
    BlockKeys keys(arguments_, file_, labels_);
    std::vector<Index> strata;
    // By item: the text of each that has been held. What has been dropped goes now and then.
    std::unordered_map<Index, std::string> texts;
    std::size_t most_texts = 1024;
    file_.scan([&](const WeightBlock& block) {
      strata.clear();
      keys.append_strata(block, strata);
      if (stratified())
        highest.extend(std::ssize(labels_.texts()), std::max<Index>(arguments_.counts, 0));
      drawn_.named = block.name && !drawn_.columns;
      highest.update(
          keys.batch(block), [&](Index i) { return strata[i]; },
          [&](Index i) {
            if (drawn_.columns) texts[block.first_item + i] = reader.text_of(i);
            if (drawn_.named) texts[block.first_item + i] = block.name(i);
          });
      if (texts.size() <= most_texts) return;
      std::unordered_map<Index, std::string> held;
      for (const detail::HighestPriorities& stratum : highest.strata()) {
        for (const detail::Contender& item : stratum.held()) held.insert(texts.extract(item.place));
      }
      texts = std::move(held);
      most_texts = 2 * texts.size() + 1024;
    });
    settle_k();
    check_ids(highest, texts);
    static_cast<Sample&>(drawn_) = highest.sample("sample", stratified());
    if (!drawn_.options.scaled) std::ranges::fill(drawn_.scale, 1);
    for (const Index item : drawn_.index) drawn_.texts.push_back(std::move(texts[item]));
  }

  /// The library refuses a repeated id too, but cannot show its rows.
  void check_ids(const detail::PriorityStrata& highest,
                 const std::unordered_map<Index, std::string>& texts) const {
    std::unordered_map<Index, Index> places;
    for (const detail::HighestPriorities& stratum : highest.strata()) {
      for (const detail::Contender& item : stratum.held()) {
        if (arguments_.ids.empty() || places.try_emplace(item.id, item.place).second) continue;
        io::fail(file_.name(), "the rows ", io::quote(texts.at(places[item.id])), " and ",
                 io::quote(texts.at(item.place)), " have one id, which would tie their fates");
      }
    }
  }

  const SampleArguments& arguments_;
  Execution execution_;
  WeightFile file_;
  TextNumbers labels_;
  DrawnSample drawn_;
};

}  // namespace

DrawnSample draw_sample(const SampleArguments& arguments, std::uint64_t seed, Executor& executor) {
  return SampleJob(arguments, seed, executor).run();
}

}  // namespace ksubset::cli
