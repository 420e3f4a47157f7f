#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>
#include <numeric>
#include <random>

#include "io/npy.hpp"
#include "ksubset/core/executor.hpp"
#include "read_whole.hpp"
#include "test_files.hpp"

namespace ksubset::test {
namespace {

using io::Choice;
using io::concat;
using Strings = std::vector<std::string>;
using Values = std::vector<double>;
using namespace std::string_literals;

/// What data/make_fixtures.py saves.
Values scores() { return {1, 2, 3, 4, -0.5, 0.25, 1.5, -2, 0, -6, 0.75, 8}; }
Strings labels() { return {"0", "2", "3"}; }

io::MatrixOptions with_side(const std::string& column, const std::string& tensor = "") {
  io::MatrixOptions options;
  options.side_column = column;
  options.tensor = tensor;
  return options;
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  return bytes_of(std::vector<std::uint64_t>{header.size()}) + header + data;
}

struct Refusal {
  std::string bytes;
  std::string message;
};

void expect_part(const std::string& text, const std::string& part) {
  EXPECT_NE(text.find(part), std::string::npos) << "no \"" << part << "\" in: " << text;
}

class Files : public testing::Test {
 protected:
  Contents read(const std::string& bytes, const io::MatrixOptions& options = {}, Index rows = 2) {
    return read_matrix(scratch.write("f", bytes), options, rows);
  }

  void expect_refusals(const std::vector<Refusal>& cases, const io::MatrixOptions& options = {}) {
    for (const Refusal& refusal : cases)
      expect_part(read(refusal.bytes, options).error, refusal.message);
  }

  Scratch scratch;
};

TEST_F(Files, ReadWhatNumPyPandasAndSafetensorsWriteFromFileAndPipe) {
  int count = 0;
  for (const std::string& name : list_folder(fixture(""))) {
    const bool has_scores = name.starts_with("scores");
    if (!has_scores && !name.starts_with("labels")) continue;
    ++count;
    const FilledPipe pipe(read_file(fixture(name)));
    for (const std::string& path : {fixture(name), pipe.path()}) {
      SCOPED_TRACE(concat(name, " as ", path));
      const Contents got = has_scores ? read_matrix(path) : read_column(path);
      EXPECT_EQ(got.error, "");
      if (has_scores) {
        EXPECT_EQ(got.values, scores());
        EXPECT_EQ(got.cols, 4);
        continue;
      }
      Values numbers;
      for (const std::string& cell : got.cells) numbers.push_back(std::stod(cell));
      EXPECT_EQ(numbers, (Values{0, 2, 3}));
    }
  }
  EXPECT_EQ(count, 17);
}

TEST_F(Files, NamesArriveInUtf8WhateverTheEncoding) {
  for (const char* name : {"scores_pandas_german.csv", "scores_pandas_utf16.tsv"}) {
    EXPECT_EQ(read_matrix(fixture(name)).names, (Strings{"cat", "café", "a \"b\", c", "sea lion"}));
  }
  const std::string big_endian = "\xfe\xff\xd8\x3d\xde\x00\0,\0b\0\n\0001\0,\0002"s;
  EXPECT_EQ(read(big_endian).names, (Strings{"😀", "b"}));
  EXPECT_EQ(read(big_endian.substr(0, big_endian.size() - 1)).error,
            scratch.path("f") + ": is truncated: its UTF-16 text ends inside a character");
}

TEST_F(Files, EveryPrefixOfABinaryFileIsTruncated) {
  for (const char* name : {"scores_f4.npy", "scores_f8_v2.npy", "scores_f8_big_endian_fortran.npy",
                           "scores_bf16.safetensors", "several.safetensors"}) {
    const std::string bytes = read_file(fixture(name));
    const io::MatrixOptions options = with_side("", name == "several.safetensors"s ? "f64" : "");
    for (std::size_t size = 2; size < bytes.size(); ++size) {
      SCOPED_TRACE(concat(name, " cut to ", size));
      const std::string cut = bytes.substr(0, size);
      expect_part(read_matrix(scratch.write(name, cut), options).error, "is truncated");
      // A pipe has no extension, and the format shows in its ninth byte.
      if (size > 8) expect_part(read_matrix(FilledPipe(cut).path(), options).error, "is truncated");
    }
    expect_part(read(bytes + 'x', options).error, "goes on past");
    expect_part(read_matrix(FilledPipe(bytes + 'x').path(), options).error, "goes on past");
  }
}

TEST_F(Files, TensorsAreChosenByName) {
  const std::string path = fixture("several.safetensors");
  for (const char* tensor : {"f64", "f32", "f16", "bf16", "e4m3", "e5m2"}) {
    SCOPED_TRACE(tensor);
    EXPECT_EQ(read_matrix(FilledPipe(read_file(path)).path(), with_side("", tensor)).values,
              scores());
    const Contents got =
        read_matrix(FilledPipe(read_file(path)).path(), with_side("labels", tensor));
    EXPECT_EQ(got.values, scores());
    EXPECT_EQ(got.cells, labels());
  }
  EXPECT_EQ(read_column(path, "labels").cells, labels());
  expect_part(read_matrix(path).error, "holds 7 tensors; pick one with --tensor: \"");
  expect_part(read_matrix(path, with_side("", "x")).error, "has no tensor \"x\"; it has \"");
  expect_part(read_matrix(path, with_side("", "x")).error, "\"bf16\"");
}

TEST_F(Files, NarrowFloatsFollowTheirDefinitions) {
  const auto tensor = [&](const char* dtype, Index count, const std::string& data) {
    return read(safetensors(concat(R"({"t":{"dtype":")", dtype, R"(","shape":[)", count,
                                   R"(],"data_offsets":[0,)", data.size(), "]}}"),
                            data))
        .values;
  };
  EXPECT_EQ(tensor("BF16", 1, "\x80\x3f"), Values{1});
  EXPECT_EQ(tensor("F8_E4M3", 3, "\x7e\x01\x88"), (Values{448, 0x1p-9, -0x1p-6}));
  EXPECT_TRUE(std::isnan(tensor("F8_E4M3", 1, "\x7f").at(0)));
  EXPECT_EQ(tensor("F8_E5M2", 3, "\x7b\x01\xfc"), (Values{57344, 0x1p-16, -INFINITY}));

  std::vector<std::uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  const Values halves = tensor("F16", 1 << 16, bytes_of(codes));
  for (const int code : codes) {
    const int exponent = code >> 10 & 31;
    const int fraction = code & 1023;
    double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
    ASSERT_EQ(io::shortest(halves.at(code)), io::shortest(code >> 15 ? -size : size)) << code;
  }
}

TEST_F(Files, FortranOrderSpansPanelsAndThreads) {
  constexpr Index kRows = 9001;
  constexpr Index kCols = 67;
  std::vector<float> stored(kRows * kCols);
  Values expected(stored.size());
  std::iota(expected.begin(), expected.end(), 0);
  for (Index i = 0; i < kRows * kCols; ++i)
    stored[i % kCols * kRows + i / kCols] = static_cast<float>(i);
  ThreadPool pool(3);
  io::MatrixOptions options;
  options.executor = &pool;
  const std::string bytes = npy("<f4", "(9001, 67)", bytes_of(stored), true);
  for (const Index rows : {7, 3000}) EXPECT_TRUE(read(bytes, options, rows).values == expected);
  EXPECT_EQ(read_column(scratch.write("l", npy("|u1", "(2, 3)", "\1\4\2\5\3\6", true))).cells,
            (Strings{"1", "2", "3", "4", "5", "6"}));
}

TEST_F(Files, UnusualNpyFilesAreRead) {
  EXPECT_EQ(
      read(npy_with_header(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|i1"})", "\xff\2"))
          .values,
      (Values{-1, 2}));
  EXPECT_EQ(read(npy("|u1", "(3,)", "\1\2\3")).cols, 3);
  const Contents no_rows = read(npy("<f4", "(0, 5)"));
  EXPECT_EQ(no_rows.error, "");
  EXPECT_EQ(no_rows.cols, 5);
}

TEST_F(Files, BadBinaryFilesNameTheCause) {
  const std::string f32 = R"("dtype":"F32","shape":[1],"data_offsets")";
  expect_refusals({
      {"", "f: is empty"},
      {"\x1f\x8b\x08", "gzip"},
      {"PK\3\4", "zip archive"},
      {"\1\2\3\4\5", "is not text"},
      {"\x93NUMPY\4\0\0\0"s, "version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\x7f"s, "past the limit of 1 MiB"},
      {npy("|O", "(1,)"), "pickled objects are never loaded"},
      {npy("<c8", "(1,)"), "unsupported dtype \"<c8\""},
      {npy("<f4", "()", "1234"), "has no columns"},
      {npy("<f4", "(-1, 2)"), "expected a size"},
      {npy("<f4", "(1, 16777217)"), "past the limit of 16777216"},
      {npy("<f4", "(4294967296, 4294967296, 0)"), "past the limit of 2^60"},
      {npy("<f4", "(1000000000000, 8)"), "is truncated"},
      {npy("|u1", "(2, 2, 2)", "12345678", true), "two axes only"},
      {npy_with_header("{'descr': [('a', '<f4')]}"), "structured array"},
      {npy_with_header("{'descr': '<f4'}"), "lacks descr, fortran_order or shape"},
      {"\0\0\0\x7f\0\0\0\0{"s, "past the limit of 16 MiB"},
      {safetensors("{}"), "holds no tensors"},
      {safetensors("{\"a\""), "stops being JSON"},
      {safetensors(R"({"a":1})"), "invalid description"},
      {safetensors(R"({"a":{"shape":[-1]}})"), "tensor \"a\" has an invalid shape"},
      {safetensors(R"({"a":{"dtype":"F32"}})"), "needs a dtype, a shape and two"},
      {safetensors("{\"a\":{" + f32 + ":[4,0]}}"), "run backwards"},
      {safetensors("{\"a\":{" + f32 + ":[0,8]}}"), "has 8 bytes, but F32 of shape (1,) takes 4"},
      {safetensors("{\"a\":{" + f32 + ":[4,8]}}"), "has a gap"},
      {safetensors("{\"a\":{" + f32 + ":[0,4]},\"b\":{" + f32 + ":[2,6]}}"), "overlaps"},
      {safetensors("{\"a\":{" + f32 + ":[0,4]},\"a\":{}}"), "two tensors named \"a\""},
      {safetensors(R"({"a":{"dtype":"C64","shape":[],"data_offsets":[0,0]}})"), "dtype \"C64\""},
  });
}

TEST_F(Files, TablesAreReadAsPeopleSaveThem) {
  for (const std::string& text : Strings{
           "1.5,-2\n3,4e1\n-5,.25",
           "a,b\r\n1.5,-2\r\n3,40\r\n-5,0.25\r\n",
           "a,b\r1.5,-2\r3,40\r-5,0.25\r",
           "\ufeff1.5\t-2\n3\t40\n-5\t0.25\n",
           "Scores of run 3\n\nDate,2024-01-02\na,b\n1.5,-2\n\n  \n3,40\n-5,0.25\n,\n,\n",
           "Scores;\n1,5;-2\n3;40\n-5;0,25\n",
           "sep=;\na;b\n1,5;-2\n3;4,0E+01\n-5;0,25\n",
           "\"a\",\"b\"\n\"1,5\",\"-2\"\n\"3\",\"40\"\n\"-5\",\"0,25\"\n",
           "a , b,\n +1.5 , \u22122,\n3, 40,\n-5, 0.25\n",
           "  1.5   -2\n  3.0\t40 \n -5.0    0.25\n",
           "a|b\n1.5|-2\n3|40\n-5|0.25\n",
           "```csv\na,b\n1.5,-2\n3,40\n-5,0.25\n```\n",
           ",a,b\n7,1.5,-2\n2,3,40\n9,-5,0.25\n",
           "ID,a,b\n7,1.5,-2\n2,3,40\n9,-5,0.25\n",
           "0,1.5,-2\n1,3,40\n2,-5,0.25\n",
           "0,1\n1.5,-2\n3,40\n-5,0.25\n",
           "\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 40\n\"3\" -5 0.25\n",
           "x 1.png,1.5,-2\nx 2.png,3,40\nx 3.png,-5,0.25\n",
           "a,note,b,label\n1.5,\"two\nlines\",-2,0\n3,12\" pizza,40,1\n-5,,0.25,1\n",
       }) {
    SCOPED_TRACE(text);
    const Contents got = read(text);
    EXPECT_EQ(got.error, "");
    EXPECT_EQ(got.values, (Values{1.5, -2, 3, 40, -5, 0.25}));
    EXPECT_EQ(got.cols, 2);
  }
  EXPECT_EQ(read("-inf,Infinity,1e999,1e-999\n").values,
            (Values{-INFINITY, INFINITY, INFINITY, 0}));
}

TEST_F(Files, GuessesAreToldAndCanBeOverridden) {
  const std::string counting = "0,1.5\n1,2.5\n2,3.5\n";
  expect_part(read(counting).notes.at(0), "left out column 1, which counts the rows");
  io::MatrixOptions options;
  options.keep_columns = {"1"};
  EXPECT_EQ(read(counting, options).cols, 2);

  const std::string whole = "0,1,2\n5,4,3\n";
  expect_part(read(whole).notes.at(0), "f:1: taken for a row");
  EXPECT_EQ(read(whole).values.size(), 6);
  options = {};
  options.header = Choice::yes;
  EXPECT_EQ(read(whole, options).values, (Values{5, 4, 3}));
  options.header = Choice::no;
  EXPECT_EQ(read("0,1\n0.5,2\n", options).values, (Values{0, 1, 0.5, 2}));
  expect_part(read("x,y,0.5\n1,2,3\n").notes.at(0), "f:1: holds numbers, but was not taken");

  options = {};
  options.skip_lines = 2;
  options.skip_columns = {"B"};
  options.decimal_comma = Choice::yes;
  EXPECT_EQ(read("\"open\n2024\na\tb\n1,234\t5\n", options).values, Values{1.234});
  options = {};
  options.delimiter = ';';
  EXPECT_EQ(read("1,5\n2,5\n", options).values, (Values{1.5, 2.5}));
}

/// Six rows of two scores, each put in `pattern` for its `S`, with the next of `cells` for `@`.
std::string six_rows(const std::string& pattern, const Strings& cells = Strings(6),
                     char delimiter = ',') {
  std::string text;
  for (int row = 0; row < 6; ++row) {
    for (const char c : pattern) {
      text += c == 'S' ? concat(row, ".5", delimiter, "-0.25") : c == '@' ? cells[row] : concat(c);
    }
    text += '\n';
  }
  return text;
}

void expect_six_rows(const Contents& got, const std::string& note = "") {
  EXPECT_EQ(got.error, "");
  EXPECT_EQ(got.values,
            (Values{0.5, -0.25, 1.5, -0.25, 2.5, -0.25, 3.5, -0.25, 4.5, -0.25, 5.5, -0.25}));
  ASSERT_EQ(got.notes.size(), note.empty() ? 0 : 1);
  if (!note.empty()) expect_part(got.notes[0], note);
}

TEST_F(Files, IdsAndPredictionsAreLeftOut) {
  const Strings ids = {"107", "100", "892", "3", "54", "101"};
  const Strings classes = {"0", "1", "1", "0", "1", "0"};
  for (const char* name : {"ImageId", "PassengerId", "sample_idx", "rowid", "No"}) {
    expect_six_rows(read(concat(name, ",a,b\n", six_rows("@,S", ids))), "left out column 1");
  }
  for (const char* name : {"pred_class", "gt", "argmax", "label", "imageID"}) {
    for (const char* pattern : {"S,@", "S,@.0", "S,0"}) {
      expect_six_rows(read(concat("a,b,", name, '\n', six_rows(pattern, classes))),
                      "left out column 3");
    }
  }
  for (const Strings& index : {ids, Strings{"100", "101", "102", "103", "104", "105"},
                               Strings{"0", "1", "2", "3", "4", "5"}}) {
    for (const char* pattern : {"@,S", "@.0,S", "@.000e+00,S"}) {
      expect_six_rows(read(six_rows(pattern, index)), "left out column 1");
    }
  }
  expect_six_rows(read(",,a,b\n" + six_rows("0,@,S", classes)), "left out column 2");
}

TEST_F(Files, WholeNumbersThatMayBeScoresAreKeptWithANote) {
  const Strings classes = {"0", "1", "1", "0", "1", "0"};
  for (const std::string& text :
       {six_rows("0,S"), six_rows("S,@", classes), "id,a,b\n" + six_rows("0.0,S"),
        "orchid,a,b\n" + six_rows("@,S", classes), "7,0.5,1.5\n3,2.5,0.5\n"s}) {
    SCOPED_TRACE(text);
    const Contents got = read(text);
    EXPECT_EQ(got.cols, 3);
    expect_part(got.notes.at(0), "--skip-column");
  }
  io::MatrixOptions keep;
  keep.keep_columns = {"gt"};
  for (const Contents& got : {read("id,a,b\n" + six_rows("-inf,S")), read("1.0,2,3\n7.0,5,6\n"),
                              read("a,b,gt\n" + six_rows("S,@", classes), keep)}) {
    EXPECT_EQ(got.cols, 3);
    EXPECT_EQ(got.notes, Strings{});
  }
}

TEST_F(Files, AStrayQuotationMarkSwallowsNoRows) {
  for (const Strings& cells :
       {Strings{"x", "\"hello", "x", "x", "bye\"", "x"}, Strings{"x", "\"", "\"", "x", "x", "x"},
        Strings{"x", "\"hello", "x", "said \"x", "x", "x"}}) {
    expect_refusals({{"t\ta\tb\n" + six_rows("@\tS", cells, '\t'), "f:3: a quotation mark opens"},
                     {"a\tb\tt\n" + six_rows("S\t@", cells, '\t'), "f:3: a quotation mark opens"}});
  }
  expect_refusals({{"t,a,b\nx,1,2\n\"y\nz\"z,3,4\n",
                    "f:3: a quotation mark opens a field of several lines whose closing"}});
  expect_six_rows(read("t,a,b\n" + six_rows("\"well, yes, no\nor, \"\"so\"\", then\n\",S")),
                  "holds text");
}

TEST_F(Files, DistinctIntegersAboveFractionsAreAHeader) {
  const Contents bare = read("1,2\n" + six_rows("S"));
  expect_six_rows(bare, "f:1: taken for a header");
  EXPECT_EQ(bare.names, (Strings{"1", "2"}));
  const Contents indexed = read(",20,10\n" + six_rows("7,S"));
  expect_six_rows(indexed, "f:1: taken for a header");
  EXPECT_EQ(indexed.names, (Strings{"20", "10"}));
  for (const char* row : {"2,2\n", "-1,2\n", "1.0,2.0\n"}) {
    EXPECT_EQ(read(row + six_rows("S")).values.size(), 14) << row;
  }
}

TEST_F(Files, AColumnOfMostlyTextIsText) {
  expect_six_rows(read("token,a,b\n" + six_rows("@,S", {"in", "1999", "it", "was", "nan", "x"})),
                  "holds mostly text");
  expect_refusals({{"a,b\n1,2\n3,4\n5,x\n", "give --skip-column"}});
}

TEST_F(Files, CommentsAmongRowsArePassedOver) {
  expect_six_rows(read("a,b\n" + six_rows("S") + "# done\n"));
  expect_six_rows(read(six_rows("S", Strings(6), ' ') + "# done in 12 s\n"));
  expect_six_rows(read(six_rows("S\n# one\n# two\n# three")));
  expect_six_rows(
      read("t,a,b\n" + six_rows("@,S", {"x", "# x", "x", "x", "x", "# x"}) + "# done\n"),
      "holds text");
}

TEST_F(Files, ASideColumnIsSetApart) {
  const Contents named =
      read("Title\n1,Label ,2\n0.5,\"a \"\"b\"\"\",1\n2,7,3\n", with_side("label"));
  EXPECT_EQ(named.names, (Strings{"1", "2"}));
  EXPECT_EQ(named.values, (Values{0.5, 1, 2, 3}));
  EXPECT_EQ(named.cells, (Strings{"a \"b\"", "7"}));
  EXPECT_EQ(read("0.5,1,2\n2,3,0\n", with_side("3")).cells, (Strings{"2", "0"}));
  expect_refusals({{"a,b\n1,2\n", "f:1: has no column \"y\"; it has \"a\", \"b\""},
                   {"y,a,y\n1,2,3\n", "several columns named \"y\""},
                   {"1.5,2,y\n1,2,x\n", "has no header"}},
                  with_side("y"));
}

TEST_F(Files, BadTablesNameLineAndCause) {
  expect_refusals({
      {"\n \n", "f: has no rows"},
      {"a,b\n", "f:1: has a header, but no rows"},
      {"just\nwords\n", "f:2: found no row of numbers"},
      {"a,b\n1,2\n\n3,x\n", "f:4: column 2 (\"b\") is \"x\", which is not a number"},
      {"1,x,3\n4,5,6\n", "f:1: column 2 is \"x\""},
      {"1,2,x,4\n", "f:1: column 3 is \"x\""},
      {"\"a\r\nb\",c\r\n1,2\r\n3,\r\n", "f:4: column 2 (\"c\") is empty"},
      {"a,b\nNA,NA\n1,2\n", "f:2: column 1 (\"a\") is \"NA\""},
      {"1,2,3\n4,5\n", "f:2: has 2 fields, but line 1 calls for 3"},
      {"1,2\n4,5,6\n", "f:2: has 3 fields, but line 1 calls for 2"},
      {"a,b\n1,2\n\"3,4\n5,6\n", "f:3: a quotation mark opens and never closes"},
      {"1.5;2.5\n3,5;4\n",
       "f:2: column 1 is \"3,5\", but the file is being read with a decimal point"},
      {"1,234\t5\n6\t7\n", "f:1: \"1,234\" may have a decimal comma or a thousands separator"},
      {"1,5;2\n1.234,5;7\n", "without thousands separators"},
      {"1,2\n3,\x1b[2J\n", "is \"\\x1b[2J\""},
      {"1,2\n3,4e\n", "is \"4e\""},
  });
}

TEST_F(Files, TextLimitsAreEnforced) {
  std::string wide = "1";
  for (Index i = 0; i < io::kMaxTextColumns; ++i) wide += ",1";
  expect_refusals({{wide, "f:1: has more fields than the limit of 1048576"},
                   {"1\n" + std::string(io::kMaxLineBytes + 1, '1'), "f:2: the line is longer"}});
}

TEST_F(Files, LongTablesParseAsStrtodDoesOnAnyThreads) {
  std::mt19937_64 random(5);
  std::string text = "a,b,c,y\r\n";
  Values expected;
  for (int row = 0; row < 20000; ++row) {
    for (int col = 0; col < 3; ++col) {
      std::string number = std::to_string(random() >> (random() % 64));
      number.insert(random() % (number.size() + 1), ".");
      if (random() % 2 == 0) number.insert(0, "-");
      if (random() % 8 == 0) number += concat("e-", random() % 320);
      expected.push_back(std::strtod(number.c_str(), nullptr));
      text += number + ',';
    }
    text += row % 100 == 0 ? "\"x\r\ny\"\r\n" : "z\r\n";
  }
  ThreadPool pool(3);
  io::MatrixOptions options = with_side("y");
  EXPECT_TRUE(read(text, options, 333).values == expected);
  options.executor = &pool;
  EXPECT_TRUE(read(text, options, 1 << 20).values == expected);
  std::string bad = "1,2,?,z\n";
  for (int i = 0; i < 12; ++i) bad += bad;
  expect_part(read(text + bad, options, 1 << 20).error, "f:20202: column 3");
}

TEST_F(Files, ListsAreReadInAnyLayout) {
  for (const char* text :
       {"0\n2\n3", "My labels\n\nlabel\n0\r\n2\r\n3\r\n", "0,2,3\n", "0 2 3", "0;\n2;\n3;\n",
        "id,label,x\n9,0,1\n8,2,1\n7,3,1\n", "a 1.png,0\na 2.png,2\na 3.png,3\n",
        "1\t0\n2\t2\n3\t3\n", "\"x\"\n\"1\",0\n\"2\",2\n\"3\",3\n"}) {
    const Contents got = read_column(scratch.write("f", text));
    EXPECT_EQ(got.cells, labels()) << text << got.error;
  }
  const Strings names = {"cat", "sea lion, young"};
  EXPECT_EQ(read_column(scratch.write("f", "cat\nsea lion, young\n")).cells, names);
  EXPECT_EQ(read_column(scratch.write("f", "0\ncat\n\"sea lion, young\"\n")).cells, names);
  EXPECT_EQ(read_column(scratch.write("f", "0\n0\n2\n3\n"), "", Choice::yes).cells, labels());
  expect_part(read_column(scratch.write("f", "kat\ncat\n")).notes.at(0),
              "took \"kat\" for a header");

  const std::string table = scratch.write("f", "p,q\n5,0\n1,2\n5,3\n");
  expect_part(read_column(table).error, "f:1: has 2 columns; pick one with --name: \"p\", \"q\"");
  EXPECT_EQ(read_column(table, "q").cells, labels());
  EXPECT_EQ(read_column(table, "2").cells, labels());
}

TEST(Text, StaysText) {
  EXPECT_EQ(io::csv_text_field("cat"), "cat");
  EXPECT_EQ(io::csv_text_field("=1+1"), "'=1+1");
  EXPECT_EQ(io::csv_text_field("\t@x"), "\"'\t@x\"");
  EXPECT_EQ(io::csv_text_field("-a;\"b\""), "\"'-a;\"\"b\"\"\"");
  EXPECT_EQ(io::printable("é\n\u009b"), "é\\x0a\\x9b");
  EXPECT_EQ(io::to_utf8("\x80\xe9"), "€é");
  EXPECT_EQ(io::fold("CAFÉ ÅÑÇÜÿß"), "cafe\u0301 a\u030an\u0303c\u0327u\u0308y\u0308ß");
}

TEST_F(Files, NpyIsWrittenByteForByteAsNumPyDoes) {
  io::OutputFile file(scratch.path("out.npy"));
  io::NpyWriter<float> writer(file, {4});
  for (const double value : scores()) writer.append(std::vector{static_cast<float>(4 * value)});
  writer.scale(0.25);
  writer.finish();
  io::OutputFile::commit(std::vector{&file});
  EXPECT_EQ(read_file(scratch.path("out.npy")), read_file(fixture("scores_f4.npy")));
}

TEST_F(Files, AnOutputReplacesItsTargetOnlyOnCommit) {
  const std::string target = scratch.write("target", "old");
  ASSERT_EQ(::chmod(target.c_str(), 0600), 0);
  std::filesystem::create_symlink("target", scratch.path("link"));
  io::OutputFile(target).append("dropped");
  EXPECT_EQ(list_folder(scratch.path()), (Strings{"link", "target"}));

  io::OutputFile file(scratch.path("link"));
  file.append("new");
  EXPECT_EQ(read_file(target), "old");
  io::OutputFile::commit(std::vector{&file});
  EXPECT_EQ(read_file(target), "new");
  EXPECT_TRUE(std::filesystem::is_symlink(scratch.path("link")));
  struct stat status{};
  ASSERT_EQ(::stat(target.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777U, 0600U);
  EXPECT_EQ(list_folder(scratch.path()), (Strings{"link", "target"}));
}

}  // namespace
}  // namespace ksubset::test
