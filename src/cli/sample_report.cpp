#include "cli/sample_report.hpp"

#include <utility>

#include "io/limits.hpp"
#include "io/text.hpp"

namespace ksubset::cli {
namespace {

/// Hands text to a file in large pieces.
class TextInPieces {
 public:
  explicit TextInPieces(io::OutputFile& file) : file_(file) {}

  template <class... Parts>
  void put(const Parts&... parts) {
    text_ += io::concat(parts...);
    if (std::ssize(text_) > io::kMiB) flush();
  }
  void flush() { file_.append(std::exchange(text_, {})); }

 private:
  io::OutputFile& file_;
  std::string text_;
};

}  // namespace

void write_sample_table(io::OutputFile& file, const DrawnSample& sample, const WeightList& items,
                        char delimiter) {
  TextInPieces out(file);
  const bool named = !items.names.empty();
  out.put("index", delimiter, "probability", delimiter, "scale");
  if (named) out.put(delimiter, "name");
  for (std::size_t i = 0; i < sample.index.size(); ++i) {
    out.put('\n', sample.index[i], delimiter, io::shortest(sample.probability[i]), delimiter,
            io::shortest(sample.scale[i]));
    if (named) out.put(delimiter, io::csv_text_field(items.names[sample.index[i]]));
  }
  out.put('\n');
  out.flush();
}

void write_sample_json(io::OutputFile& file, const DrawnSample& sample, const WeightList& items) {
  TextInPieces out(file);
  const auto put_list = [&](const char* key, const auto& values, auto spell) {
    out.put('"', key, "\": [");
    const char* comma = "";
    for (const auto& value : values) out.put(std::exchange(comma, ", "), spell(value));
    out.put("], ");
  };
  out.put('{');
  put_list("index", sample.index, [](Index i) { return i; });
  put_list("probability", sample.probability, io::json_number);
  put_list("scale", sample.scale, io::json_number);
  if (!items.names.empty()) {
    put_list("name", sample.index, [&](Index i) { return io::json_string(items.names[i]); });
  }
  out.put("\"seed\": ", sample.seed, ", \"design\": \"", name(sample.options.design),
          "\", \"k\": ", sample.options.k, ", \"items\": ", items.size(),
          ", \"epsilon\": ", io::json_number(sample.options.epsilon), "}\n");
  out.flush();
}

}  // namespace ksubset::cli
