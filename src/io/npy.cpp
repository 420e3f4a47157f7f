#include "io/npy.hpp"

#include <charconv>

namespace ksubset::io {
namespace {

/// Reads the Python literal in a header: {'descr': '<f4', 'fortran_order': False, 'shape': (3,)}.
class HeaderParser {
 public:
  HeaderParser(std::string_view file, std::string_view text) : file_(file), rest_(text) {}

  ArrayHeader parse() {
    ArrayHeader header;
    bool has_order = false;
    bool has_shape = false;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        dtype(header);
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!header.fortran_order) expect("False");
        has_order = true;
      } else if (key == "shape") {
        header.shape = tuple();
        has_shape = true;
      } else {
        fail(file_, "has a damaged .npy header, with the unknown key ", quote(key));
      }
      if (!take(",") && !rest_.starts_with('}')) damaged("a comma");
    }
    skip_spaces();
    if (!rest_.empty()) damaged("its end");
    if (header.dtype == nullptr || !has_order || !has_shape) {
      fail(file_, "has a damaged .npy header, which lacks descr, fortran_order or shape");
    }
    return header;
  }

 private:
  [[noreturn]] void damaged(std::string_view expected) const {
    fail(file_, "has a damaged .npy header: expected ", expected, " at ", quote(trim(rest_)));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) damaged(token);
  }

  std::string_view string() {
    const char mark = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) damaged("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::vector<Index> tuple() {
    std::vector<Index> sizes;
    expect("(");
    while (!take(")")) {
      Index size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) damaged("a size from 0 to 2^63");
      rest_.remove_prefix(end - rest_.data());
      sizes.push_back(size);
      take("L");  // Python 2 wrote long integers so.
      if (!take(",") && !rest_.starts_with(')')) damaged("a comma");
    }
    return sizes;
  }

  void dtype(ArrayHeader& header) {
    if (take("[")) fail(file_, "holds a structured array; save a plain array of numbers");
    const std::string_view descr = string();
    const std::string_view code =
        descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
    header.byte_order = descr.starts_with('>')   ? std::endian::big
                        : descr.starts_with('<') ? std::endian::little
                                                 : std::endian::native;
    header.dtype = npy_dtype(code);
    if (header.dtype != nullptr) return;
    const char* advice = "convert it with astype(float)";
    if (code.starts_with('O')) advice = "pickled objects are never loaded; save a numeric array";
    if (code.starts_with('U') || code.starts_with('S')) advice = "save names as a text file";
    if (code == "V2") advice = "if that is bfloat16, save it as float32 or in safetensors";
    fail(file_, "has the unsupported dtype ", quote(descr), ": ", advice);
  }

  std::string_view file_;
  std::string_view rest_;
};

/// Version 1.0. Its length does not depend on the first size, so it can be filled in last.
template <class T>
std::string make_header(Index rows, std::vector<Index> shape) {
  constexpr Index kPrefixBytes = 10;
  constexpr Index kRoomForRows = 20;
  shape.insert(shape.begin(), rows);
  std::string text =
      concat("{'descr': '", std::endian::native == std::endian::big ? '>' : '<', 'f', sizeof(T),
             "', 'fortran_order': False, 'shape': ", shape_text(shape), ", }");
  const Index longest = std::ssize(text) - std::ssize(concat(rows)) + kRoomForRows + 1;
  const Index length = detail::round_up(kPrefixBytes + longest, 64) - kPrefixBytes;
  text.resize(length - 1, ' ');
  return concat(kNpyMagic, '\1', '\0', static_cast<char>(length & 0xff),
                static_cast<char>(length >> 8), text, '\n');
}

}  // namespace

ArrayHeader read_npy_header(Input& input) {
  constexpr std::string_view kPart = "the .npy header";
  if (!kNpyMagic.starts_with(input.peek(std::ssize(kNpyMagic)))) {
    fail(input.name(), "is not a .npy file: it does not start with \\x93NUMPY");
  }
  const int version = static_cast<unsigned char>(input.read_exactly(8, kPart)[6]);
  if (version < 1 || version > 3) {
    fail(input.name(), "is .npy version ", version, ", but only 1, 2 and 3 can be read");
  }
  const Index length = little_endian(input.read_exactly(version == 1 ? 2 : 4, kPart));
  if (length > kMaxNpyHeaderBytes) {
    fail(input.name(), "claims a header of ", length, " bytes, past the limit of ",
         kMaxNpyHeaderBytes / kMiB, " MiB");
  }
  ArrayHeader header = HeaderParser(input.name(), input.read_exactly(length, kPart)).parse();
  header.start = input.position();
  header.file_size = header.start + array_bytes(input.name(), header.shape, *header.dtype);
  return header;
}

template <class T>
NpyWriter<T>::NpyWriter(OutputFile& file, std::vector<Index> row_shape)
    : file_(file), row_shape_(std::move(row_shape)) {
  const std::string header = make_header<T>(0, row_shape_);
  header_bytes_ = std::ssize(header);
  file_.append(header);
}

template <class T>
void NpyWriter<T>::append(std::span<const T> elements) {
  file_.append({reinterpret_cast<const char*>(elements.data()), elements.size_bytes()});
  elements_ += std::ssize(elements);
}

template <class T>
void NpyWriter<T>::scale(double factor) {
  constexpr Index kBytes = sizeof(T);
  std::vector<T> part;
  for (Index done = 0; done < elements_; done += std::ssize(part)) {
    part.resize(std::min(elements_ - done, kMiB / kBytes));
    const Index offset = header_bytes_ + done * kBytes;
    const Index bytes = file_.contents().read(part.data(), std::ssize(part) * kBytes, offset);
    for (T& value : part) value = static_cast<T>(value * factor);
    file_.contents().write(part.data(), bytes, offset);
  }
}

template <class T>
void NpyWriter<T>::finish() {
  Index rows = elements_;
  for (const Index size : row_shape_) rows /= std::max<Index>(size, 1);
  file_.contents().write(make_header<T>(rows, row_shape_).data(), header_bytes_, 0);
}

template class NpyWriter<float>;
template class NpyWriter<double>;

}  // namespace ksubset::io
