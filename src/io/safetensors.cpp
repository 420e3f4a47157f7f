#include "io/safetensors.hpp"

#include <nlohmann/json.hpp>
#include <set>

namespace ksubset::io {
namespace {

using Json = nlohmann::json;

/// Collects the tensors as the parser meets them. A document tree would cost many times the
/// header's size, and would hide a name that comes twice.
class HeaderEvents final : public Json::json_sax_t {
 public:
  struct Entry {
    std::string name;
    std::string dtype;
    std::vector<Index> shape;
    std::vector<Index> offsets;
    bool has_shape = false;
  };

  explicit HeaderEvents(std::string_view file) : file_(file) {}

  std::vector<Entry> entries;

  bool start_object(std::size_t /*size*/) override { return open(depth_ < 2); }
  bool start_array(std::size_t /*size*/) override {
    if (depth_ == 2 && !ignoring() && key_ == "shape") entries.back().has_shape = true;
    return open(depth_ == 2 && key_ != "dtype");
  }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& text) override {
    if (depth_ == 2) key_ = text;
    if (depth_ != 1) return true;
    if (!names_.insert(text).second) fail(file_, "has two tensors named ", quote(text));
    in_metadata_ = text == "__metadata__";
    if (!in_metadata_) entries.emplace_back().name = text;
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ != 2 || ignoring() || key_ != "dtype") return other();
    entries.back().dtype = text;
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ != 3 || ignoring()) return other();
    (key_ == "shape" ? entries.back().shape : entries.back().offsets)
        .push_back(static_cast<Index>(std::min<std::uint64_t>(value, INT64_MAX)));
    return true;
  }

  bool null() override { return other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(std::int64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(Json::binary_t& /*value*/) override { return other(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail(file_, "has a damaged safetensors header, which stops being JSON at byte ", position);
  }

 private:
  /// Whether the next value is metadata, or under a key that the format does not define.
  [[nodiscard]] bool ignoring() const {
    return in_metadata_ ||
           (depth_ >= 2 && key_ != "dtype" && key_ != "shape" && key_ != "data_offsets");
  }

  bool other() {
    if (ignoring()) return true;
    if (depth_ == 0) fail(file_, "has a damaged safetensors header, which is not a JSON object");
    fail(file_, "has a damaged safetensors header: tensor ", quote(entries.back().name),
         " has an invalid ", depth_ == 1 ? "description" : key_);
  }

  bool open(bool expected) {
    if (!expected) other();
    ++depth_;
    return true;
  }

  bool close() {
    --depth_;
    return true;
  }

  std::string_view file_;
  std::set<std::string> names_;
  std::string key_;
  Index depth_ = 0;
  bool in_metadata_ = false;
};

Tensor check_entry(const std::string& file, HeaderEvents::Entry entry, Index data_start) {
  const std::string where = concat(file, ": tensor ", quote(entry.name));
  if (entry.dtype.empty() || !entry.has_shape || entry.offsets.size() != 2) {
    fail(where, "needs a dtype, a shape and two data_offsets");
  }
  if (entry.offsets[0] > entry.offsets[1] || entry.offsets[1] > kMaxArrayBytes) {
    fail(where, "has data_offsets that run backwards or past the limit of 2^60 bytes");
  }
  Tensor tensor{std::move(entry.name), std::move(entry.dtype), {}, 0};
  tensor.bytes = entry.offsets[1] - entry.offsets[0];
  tensor.array.dtype = safetensors_dtype(tensor.dtype_name);
  tensor.array.shape = std::move(entry.shape);
  tensor.array.start = data_start + entry.offsets[0];
  if (tensor.array.dtype != nullptr) {
    const Index needed = array_bytes(where, tensor.array.shape, *tensor.array.dtype);
    if (needed != tensor.bytes) {
      fail(where, "has ", counted(tensor.bytes, "byte"), ", but ", tensor.dtype_name, " of shape ",
           shape_text(tensor.array.shape), " takes ", needed);
    }
  }
  return tensor;
}

}  // namespace

std::vector<Tensor> read_safetensors_header(Input& input) {
  constexpr std::string_view kPart = "the safetensors header";
  const Index length = little_endian(input.read_exactly(8, kPart));
  if (length > kMaxSafetensorsHeaderBytes) {
    fail(input.name(), "claims a safetensors header of ", length, " bytes, past the limit of ",
         kMaxSafetensorsHeaderBytes / kMiB, " MiB");
  }
  HeaderEvents events(input.name());
  Json::sax_parse(input.read_exactly(length, kPart), &events);

  std::vector<Tensor> tensors;
  tensors.reserve(events.entries.size());
  for (HeaderEvents::Entry& entry : events.entries) {
    tensors.push_back(check_entry(input.name(), std::move(entry), input.position()));
  }
  std::sort(tensors.begin(), tensors.end(), [](const Tensor& a, const Tensor& b) {
    return std::tie(a.array.start, a.bytes, a.name) < std::tie(b.array.start, b.bytes, b.name);
  });
  Index end = input.position();
  for (const Tensor& tensor : tensors) {
    if (tensor.array.start != end) {
      fail(input.name(), "tensor ", quote(tensor.name),
           tensor.array.start < end ? " overlaps the one before it" : " has a gap before it");
    }
    end += tensor.bytes;
  }
  for (Tensor& tensor : tensors) tensor.array.file_size = end;
  return tensors;
}

}  // namespace ksubset::io
