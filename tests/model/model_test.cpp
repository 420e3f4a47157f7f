#include "model/model.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "cli/process.hpp"
#include "io/checksum.hpp"
#include "io/output_file.hpp"
#include "model/container.hpp"
#include "model/encode.hpp"
#include "model/forgery.hpp"
#include "model/split_codes.hpp"
#include "support/errors.hpp"

namespace ksubset::test {
namespace {

using io::concat;
using model::CompressOptions;
using model::ModelReader;
using model::Quantizer;

struct Stored {
  std::string name;
  std::string dtype;
  std::string shape;
  std::string data;
};

std::string safetensors_file(const std::vector<Stored>& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const Stored& tensor : tensors) {
    header +=
        concat(",\"", tensor.name, R"(":{"dtype":")", tensor.dtype, R"(","shape":[)", tensor.shape,
               R"(],"data_offsets":[)", data.size(), ',', data.size() + tensor.data.size(), "]}");
    data += tensor.data;
  }
  return with_header(header + '}', data);
}

/// Each filter is near the one before it. The numbers are the same with any standard library.
template <class T>
std::string drifting(Index filters, Index size, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> last(size);
  std::vector<T> weights;
  for (Index i = 0; i < filters * size; ++i) {
    const float step = static_cast<float>(random() % 4097) - 2048;
    last[i % size] += step * (i < size ? 0x1p-11F : 0x1p-16F);
    weights.push_back(detail::convert<T>(last[i % size]));
  }
  return bytes_of(weights);
}

std::string small_model() {
  return safetensors_file({{"conv.weight", "F32", "12,4,3,3", drifting<float>(12, 36, 1)},
                           {"conv.bias", "F32", "12", drifting<float>(1, 12, 2)},
                           {"steps", "I64", "", std::string(8, '\7')}});
}

class Models : public testing::Test {
 protected:
  std::string compressed(const std::string& original, const CompressOptions& options = {}) {
    model::compress(scratch.write("in", original), scratch.path("packed"), options);
    return read_file(scratch.path("packed"));
  }

  std::string decompressed(const std::string& file) {
    std::filesystem::remove(scratch.path("out"));
    model::decompress(scratch.write("packed", file), scratch.path("out"));
    return read_file(scratch.path("out"));
  }

  void expect_refused(const std::string& file, const std::string& part) {
    expect_error([&] { decompressed(file); }, part);
    EXPECT_FALSE(std::filesystem::exists(scratch.path("out")));
  }

  Outcome run(const std::string& command) { return Process(scratch.path(), command).finish(); }

  Scratch scratch;
};

std::string replaced(std::string text, const std::string& before, const std::string& after) {
  const std::size_t at = text.find(before);
  EXPECT_NE(at, std::string::npos) << before;
  return text.replace(at, before.size(), after);
}

const std::string kVersion1 = source_file("tests/model/data/version1.ksubset");
const std::string kVersion2 = source_file("tests/model/data/version2.ksubset");

// kVersion2 was written by this test, and must never be written again: later releases may encode
// otherwise, but must all decode it alike. A new version of the format gets a new file.
TEST_F(Models, DISABLED_WriteAFileWithEveryFeature) {
  using enum DeltaCoding;
  const std::string repeated = drifting<float>(1, 200, 11);
  const std::string outliers = bytes_of(std::vector{1e9F, -3e7F}) + drifting<float>(2, 99, 9);
  const std::vector<std::pair<Stored, CompressOptions>> entries = {
      {{"plain", "F32", "6,5,3,3", drifting<float>(6, 45, 1)}, {.coding = plain}},
      {{"filter", "F16", "12,24", drifting<Float16>(12, 24, 2)}, {.coding = filter}},
      {{"width", "BF16", "6,4,2,5", drifting<BFloat16>(6, 40, 3)}, {.coding = width}},
      {{"part", "F64", "16,6,3", drifting<double>(16, 18, 5)}, {{}, {}, {}, part, {}, 0.2, 0.2}},
      {{"group", "F32", "13,16", drifting<float>(13, 16, 6)}, {.coding = group}},
      {{"block", "F32", "12,9,2", drifting<float>(12, 18, 7)}, {{}, {}, {}, block, 3, 0.1}},
      {{"table", "F32", "2,3,40", drifting<float>(6, 40, 8)}, {}},
      {{"outliers", "F32", "20,10", outliers}, {}},
      {{"zstd", "F32", "4,200", repeated + repeated + repeated + repeated}, {}},
      {{"constant", "F32", "8,8", bytes_of(std::vector(64, 5.0F))}, {}},
      {{"bias", "F32", "3", bytes_of(std::vector{1.5F, -0.0F, INFINITY})}, {}}};
  std::vector<Stored> tensors;
  tensors.reserve(entries.size());
  for (const auto& entry : entries) tensors.push_back(entry.first);
  const ModelReader source(scratch.write("in", safetensors_file(tensors)));
  io::OutputFile file("every_feature.ksubset");
  model::ModelWriter writer(file.contents(), source);
  for (Index i = 0; i < std::ssize(entries); ++i) {
    ASSERT_EQ(source.tensors()[i].name, entries[i].first.name);
    writer.append(
        model::encode_tensor(source.tensors()[i], source.read(i), entries[i].second).record);
  }
  writer.finish();
  io::OutputFile::commit(std::array{&file});
}

TEST_F(Models, Version1DecodesAsItAlwaysHas) {
  // tests/python/codec/test_model_format.py gets these bytes with a decoder of its own.
  EXPECT_EQ(io::checksum(byte_span(decompressed(read_file(kVersion1)))), 0xb6a849e76ce3b6c3U);
  std::set<std::string_view> codings;
  std::set<Quantizer> quantizers;
  for (const model::TensorReport& tensor : model::inspect(kVersion1).tensors) {
    codings.insert(tensor.coding);
    quantizers.insert(tensor.quantizer);
  }
  EXPECT_EQ(codings.size(), model::kCodingNames.size() + 1);
  EXPECT_EQ(quantizers.size(), 4U);
}

TEST_F(Models, Version2DecodesAsItAlwaysHas) {
  const std::string file = read_file(kVersion2);
  EXPECT_EQ(io::checksum(byte_span(decompressed(file))), 0x53f6ff1a92642c25U);
  expect_refused(replaced(file, R"(version":"2")", R"(version":"1")"), "has no quantiser 4");
}

TEST_F(Models, SplitCodesComeBackAtEveryWidth) {
  std::mt19937 random(1);
  std::vector<std::uint16_t> symbols(40001);
  for (std::uint16_t& symbol : symbols) symbol = random() % 700 + random() % 700 + 64000;
  for (int bits = 1; bits <= model::kMostLowBits; ++bits) {
    std::vector<std::uint16_t> back(symbols.size());
    model::split_decode(model::split_encode(symbols, bits), back);
    EXPECT_EQ(back, symbols) << bits;
  }
}

TEST_F(Models, EveryCodingGivesTheSameValuesAndAutoIsSmallest) {
  const std::string original = small_model();
  for (int bits = 1; bits <= 16; ++bits) {
    CompressOptions options{static_cast<Quantizer>(bits == 1 ? 1 : 1 + bits % 3), bits};
    options.prune_filters = options.prune_channels = bits % 2 == 0 ? 0.25 : 0;
    options.blocks = 2;
    const std::string smallest = compressed(original, options);
    const std::string values = decompressed(smallest);
    for (int coding = 0; coding < 6; ++coding) {
      options.coding = static_cast<DeltaCoding>(coding);
      options.blocks = coding == 5 ? std::optional<Index>(2) : std::nullopt;
      const std::string file = compressed(original, options);
      EXPECT_LE(smallest.size(), file.size());
      EXPECT_TRUE(decompressed(file) == values) << bits << " bits, coding " << coding;
    }
  }
}

TEST_F(Models, EveryTruncationIsNamed) {
  const std::string file = compressed(small_model());
  for (std::size_t size = 1; size < file.size(); ++size) {
    const std::string path = scratch.write("short", file.substr(0, size));
    expect_error([&] { ModelReader reader(path); }, "is truncated");
  }
  expect_refused("", "is empty");
  expect_refused(file + '\0', "1 byte after its last tensor");
  const std::string original = small_model();
  expect_error([&] { compressed(original.substr(0, original.size() - 1)); }, "is truncated");
}

TEST_F(Models, EveryAlteredByteIsNoticed) {
  const std::string file = compressed(small_model());
  for (std::size_t at = 0; at < file.size(); ++at) {
    for (const int flip : {1, ' ' ^ '\n'}) {
      std::string altered = file;
      altered[at] = static_cast<char>(altered[at] ^ flip);
      EXPECT_THROW(model::inspect(scratch.write("altered", altered)), io::FileError) << at;
    }
  }
  expect_refused(replaced(file, R"(\"pt\")", R"(\"np\")"), "header does not match its checksum");
  expect_refused(replaced(file, "\7\7\7", "\7\6\7"), "\"steps\" does not match its checksum");
}

TEST_F(Models, OneTensorIsReadWithoutTheOthers) {
  const std::string file = compressed(small_model(), {.coding = DeltaCoding::plain});
  const model::Bytes expected = ModelReader(scratch.path("packed")).read(0);
  const ModelReader reader(scratch.write("damaged", replaced(file, "\7\7\7\7", "none")));
  EXPECT_EQ(reader.read(0), expected);
  EXPECT_THROW(static_cast<void>(reader.read(2)), io::FileError);
}

TEST_F(Models, AnUnknownVersionIsNamed) {
  expect_refused(replaced(compressed(small_model()), R"(version":"2")", R"(version":"3")"),
                 "has format version \"3\"");
}

TEST_F(Models, AReservedKeyInAnOrdinaryModelIsNamed) {
  const auto with_key = [](const std::string& key) {
    return with_header(concat(R"({"__metadata__":{")", key, R"(":"0.1"}})"));
  };
  for (const std::string end : {"version", "checksum", "checksums", "header"}) {
    const std::string key = "ksubset." + end;
    expect_error([&] { compressed(with_key(key)); }, concat('"', key, "\", which is reserved"));
  }
  EXPECT_EQ(decompressed(compressed(with_key("ksubset.note"))), with_key("ksubset.note"));
}

TEST_F(Models, AbsurdSizesAreRefusedDespiteRightChecksums) {
  const std::string file =
      compressed(safetensors_file({{"w", "F32", "4,4", bytes_of(std::vector(16, 5.0F))}}));
  const std::size_t length = io::little_endian(file.substr(0, 8));
  const auto forged = [&](const std::string& shape, const std::string& bytes) {
    const std::string header =
        replaced(replaced(file.substr(8, length), "[4,4]", shape), "[0,64]", "[0," + bytes + ']');
    return resealed(with_header(header, file.substr(8 + length)));
  };
  EXPECT_NO_THROW(decompressed(forged("[2,8]", "64")));
  expect_refused(forged("[1048576,1048576]", "4398046511104"), "over 1024 times");
  expect_refused(forged("[4294967296,4294967296]", "64"), "past the limit of 2^60");
  expect_refused(forged("[4,8]", "128"), "holds 16 symbols");
  expect_refused(std::string(8, '\x7f') + file.substr(8), "claims a safetensors header of");
}

TEST_F(Models, SeededMutationsPastTheChecksumsAreSafe) {
  std::mt19937 random(1);
  for (const auto& [seed, trials] :
       {std::pair(read_file(kVersion1), 500), std::pair(read_file(kVersion2), 500),
        std::pair(compressed(small_model(), {.prune_filters = 0.2}), 500),
        std::pair(small_model(), 24)}) {
    const std::size_t data = 8 + io::little_endian(seed.substr(0, 8));
    int accepted = 0;
    for (int trial = 0; trial < trials; ++trial) {
      std::string bytes = seed;
      const std::size_t first = trial % 4 == 0 ? 0 : data;
      for (int step = 0; step <= trial % 3; ++step) {
        char& byte = bytes[first + random() % (bytes.size() - first)];
        byte = static_cast<char>(trial % 2 == 0 ? random() : byte ^ (1U << random() % 8));
      }
      accepted += exercise_model(bytes) ? 1 : 0;
    }
    // So the mutations do reach the decoders, and these do refuse some.
    EXPECT_GT(accepted, trials / 10);
    EXPECT_LT(accepted, trials);
  }
}

TEST_F(Models, TheCommandRoundTripsThroughFilesAndPipes) {
  const std::string expected = decompressed(compressed(
      small_model(), {Quantizer::adaptivfloat, 4, 1, DeltaCoding::block, 2, 0.25, 0.5, {"step?"}}));
  const std::string flags =
      " --quantizer adaptivfloat --bits 4 --exponent-bits 1 --coding block --blocks 2"
      " --prune-filters 0.25 --prune-channels 0.5 --keep 'step?' --threads 3";
  const Outcome packed = run("$K compress in a" + flags);
  EXPECT_EQ(packed.status, 0);
  EXPECT_NE(packed.err.find("try less pruning"), std::string::npos) << packed.err;
  EXPECT_NE(packed.out.find("12x4x3x3  adaptivfloat 4  block      3x2"), std::string::npos)
      << packed.out;
  EXPECT_EQ(read_file(scratch.path("a")), read_file(scratch.path("packed")));
  EXPECT_EQ(run("$K inspect a").out, packed.out);
  EXPECT_EQ(run("$K decompress a b").out, packed.out);
  EXPECT_EQ(read_file(scratch.path("b")), expected);
  EXPECT_EQ(run("cat in | $K compress - -" + flags + " | $K decompress - -").out, expected);
  EXPECT_EQ(run("$K inspect --json a").out, model::inspect(scratch.path("a")).json());
}

TEST_F(Models, TheCommandTakesAFolderAndARatio) {
  std::filesystem::create_directory(scratch.path("in"));
  scratch.write("in/config.json", "{}");
  scratch.write("in/model.safetensors.index.json", R"({"weight_map":{"w":"a.safetensors"}})");
  const std::string path =
      scratch.write("in/a.safetensors",
                    safetensors_file({{"w", "F32", "100,100", drifting<float>(100, 100, 1)}}));
  const Outcome packed = run("$K compress in a --ratio 5");
  EXPECT_EQ(packed.err, "");
  EXPECT_NEAR(static_cast<double>(read_file(scratch.path("a/a.ksubset")).size()),
              static_cast<double>(read_file(path).size()) / 5, 160);
  EXPECT_EQ(run("$K inspect a").out, packed.out);
  EXPECT_EQ(run("$K decompress a b").out, packed.out);
  EXPECT_EQ(list_folder(scratch.path("b")), list_folder(scratch.path("in")));
  // A pipe is read once and written once, however many levels are tried.
  EXPECT_EQ(run("cat in/a.safetensors | $K compress - - --ratio 5").out,
            read_file(scratch.path("a/a.ksubset")));
  EXPECT_NE(run("$K compress in -").err.find("cannot take a folder"), std::string::npos);
}

TEST_F(Models, TheCommandWarnsOfALargeError) {
  scratch.write("in", small_model());
  const std::string command = "$K compress in a --quantizer uniform --bits 1";
  const Outcome ruined = run(command);
  EXPECT_EQ(ruined.status, 0);
  EXPECT_TRUE(ruined.err.starts_with("ksubset: warning: the error is above 0.5 in 1 tensor, and "))
      << ruined.err;
  EXPECT_NE(ruined.out.find(" bits a weight\nworst error "), std::string::npos) << ruined.out;
  EXPECT_EQ(run(command + " --json").err, ruined.err);
  EXPECT_EQ(run("$K inspect a").err, "");
}

TEST_F(Models, MemoryFollowsTheLargestTensor) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  std::string header;
  for (Index i = 0; i < 128; ++i) {
    header += concat(i == 0 ? "{\"" : ",\"", i, R"(":{"dtype":"F32","shape":[512,512],)",
                     R"("data_offsets":[)", i * io::kMiB, ',', (i + 1) * io::kMiB, "]}");
  }
  const std::string start = with_header(header + '}');
  std::filesystem::resize_file(scratch.write("in", start), start.size() + 128 * io::kMiB);
  // A child starts with the peak of its parent.
  const Index idle = run("$K --version").peak_kib;
  const Outcome outcome = run("$K compress in a --threads 2 && $K decompress a b --threads 2");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_LT(outcome.peak_kib, idle + 48000);
}

TEST_F(Models, TheCommandRefusesMisuseAndLosesNothing) {
  compressed(small_model());
  scratch.write("old", "precious");
  scratch.write("model.pt", "PK\3\4 and so on");
  const std::vector<std::tuple<std::string, int, std::string>> cases = {
      {"compress in old --bits 0", 2, "--bits is \"0\""},
      {"compress in old --bits 1 --quantizer adaptivfloat", 2, "--bits is 1"},
      {"compress in old --ratio 1", 2, "--ratio is 1, but must be finite and above 1"},
      {"compress in old --ratio nan", 2, "--ratio is nan"},
      {"compress in old --ratio 5 --bits 4", 2, "does not go with --bits"},
      {"compress in old --ratio 900", 2, "cannot be reached: the most is "},
      {"compress in old --exponent-bits 2", 2, "only for the quantizer adaptivfloat"},
      {"compress in old --prune-filters 30", 2, "--prune-filters is 30"},
      {"compress in old --prune-channels nan", 2, "--prune-channels is nan"},
      {"compress in old --coding block", 2, "needs --blocks"},
      {"compress in old --coding plain --blocks 2", 2, "only for the codings block and auto"},
      {"compress in ./in", 2, "would overwrite the input"},
      {"compress in old --keep fc.weight", 1, "no tensor to keep"},
      {"compress packed old", 1, "is already compressed"},
      {"compress model.pt old", 1, "PyTorch checkpoint"},
      {"compress absent old", 1, "cannot open"},
      {"compress in /dev/full", 1, "No space left"},
      {"decompress in old", 1, "is an ordinary safetensors file"}};
  for (const auto& [arguments, status, part] : cases) {
    const Outcome outcome = run("$K " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_NE(outcome.err.find(part), std::string::npos) << arguments << ": " << outcome.err;
  }
  EXPECT_EQ(read_file(scratch.path("old")), "precious");
  EXPECT_EQ(list_folder(scratch.path()),
            (std::vector<std::string>{"in", "model.pt", "old", "packed"}));
}

}  // namespace
}  // namespace ksubset::test
