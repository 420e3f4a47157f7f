#include <cmath>
#include <random>

#include "files_fixture.hpp"
#include "io/limits.hpp"
#include "ksubset/core/executor.hpp"

namespace ksubset::test {
namespace {

using io::Choice;
using io::concat;
using namespace std::string_literals;

TEST_F(Files, NamesArriveInUtf8WhateverTheEncoding) {
  for (const char* name : {"scores_pandas_german.csv", "scores_pandas_utf16.tsv"}) {
    EXPECT_EQ(read_matrix(fixture(name)).names, (Strings{"cat", "café", "a \"b\", c", "sea lion"}));
  }
  const std::string big_endian = "\xfe\xff\xd8\x3d\xde\x00\0,\0b\0\n\0001\0,\0002"s;
  EXPECT_EQ(read(big_endian).names, (Strings{"😀", "b"}));
  expect_refusals({{big_endian.substr(0, big_endian.size() - 1), "f: is truncated, or not in its"},
                   {big_endian.substr(6), "give --encoding UTF-16LE"}});

  io::ReadOptions options;
  options.encoding = "windows-1251";
  EXPECT_EQ(read("\xea\xee\xf2,b\n1,2\n", options).names, (Strings{"кот", "b"}));
  options.encoding = "runes";
  expect_part(read("1,2\n", options).error, "knows no encoding \"runes\"");
}

TEST_F(Files, Utf16IsDecodedAcrossBlocks) {
  std::u16string text = u"\ufeffa\tb\ty\n";
  for (int row = 0; row < 60000; ++row) text += u"0.5\t1.5\t😀\n";
  const Contents got = read(bytes_of(std::vector(text.begin(), text.end())), with_side("y"), 1000);
  EXPECT_TRUE(got.cells == Strings(60000, "😀")) << got.error;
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
           "Unnamed: 0,a,b\n7,1.5,-2\n2,3,40\n9,-5,0.25\n",
           ",Unnamed: 0,a,b,Unnamed: 3\n0,7,1.5,-2,\n1,2,3,40,\n2,9,-5,0.25,\n",
           ",p,p\n,a,b\nkey,,\nx,1.5,-2\ny,3,40\nz,-5,0.25\n",
           "id,0,1\nx,1.5,-2\ny,3,40\nz,-5,0.25\n",
           ",0.0,1.0\n0,1.5,-2\n1,3,40\n2,-5,0.25\n",
           "\"a\" \"b\"\n\"1\" 1,5 -2\n\"2\" 3 40\n\"3\" -5 0,25\n",
           "Report,,,\nRows,3,,\n,,,\nfile,a,b,note\nx,1.5,-2,ok\ny,3,40,ok\nz,-5,0.25,ok\n",
           "0,1.5,-2\n1,3,40\n2,-5,0.25\n",
           "0,1\n1.5,-2\n3,40\n-5,0.25\n",
           "\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 40\n\"3\" -5 0.25\n",
           "\"a\",\"b\",\n\"1\",1.5,-2,\n\"2\",3,40,\n\"3\",-5,0.25,\n",
           "a;b\nx;1,5;-2;;\ny;3;40;;\nz;-5;0,25;;\n",
           "# name,0,1\nx,1.5,-2\ny,3,40\nz,-5,0.25\n",
           "1.5,-2,,\n3,40,,\n-5,0.25,,\n",
           "Results\n\n# a b\n1.5 -2\n3 40\n-5 0.25\n",
           "# made by eval.py\n1.5 -2\n3 40\n-5 0.25\n",
           "Scores, by model\n,p,p\n,a,b\nkey,,\n0,1.5,-2\n1,3,40\n2,-5,0.25\n",
           ",p,p\n,0,1\n0,1.5,-2\n1,3,40\n2,-5,0.25\n",
           "Run 3,final,\nid,1,2\n7,1.5,-2\n2,3,40\n9,-5,0.25\n",
           "x 1.png,1.5,-2\nx 2.png,3,40\nx 3.png,-5,0.25\n",
           "a,note,b,label\n1.5,\"two\nlines\",-2,0\n3,12\" pizza,40,1\n-5,,0.25,1\n",
       }) {
    SCOPED_TRACE(text);
    const Contents got = read(text);
    EXPECT_EQ(got.error, "");
    EXPECT_EQ(got.values, (Values{1.5, -2, 3, 40, -5, 0.25}));
    EXPECT_EQ(got.cols, 2);
    EXPECT_EQ(got.doubts, Strings{});
  }
  EXPECT_EQ(read("-inf,Infinity,1e999,1e-999\n").values,
            (Values{-INFINITY, INFINITY, INFINITY, 0}));
}

TEST_F(Files, OptionsOverruleTheRules) {
  io::ReadOptions options;
  options.keep_columns = {"1"};
  EXPECT_EQ(read("0,1.5\n1,2.5\n2,3.5\n", options).cols, 2);

  const std::string whole = "0,1,2\n5,4,3\n";
  expect_part(read(whole).doubts.at(0), "f:1: \"0,1,2\" may be a header or a row; give --header");
  options = {};
  options.header = Choice::yes;
  EXPECT_EQ(read(whole, options).values, (Values{5, 4, 3}));
  options.header = Choice::no;
  EXPECT_EQ(read("0,1\n0.5,2\n", options).values, (Values{0, 1, 0.5, 2}));
  expect_part(read("a,b\n0.5,2\n", options).error, "f:1: column 1 is \"a\"");

  options = {};
  options.skip_lines = 2;
  options.skip_columns = {"B"};
  options.decimal_comma = Choice::yes;
  EXPECT_EQ(read("\"open\n2024\na\tb\n1,234\t5\n", options).values, Values{1.234});
  options = {};
  options.delimiter = ';';
  EXPECT_EQ(read("1,5\n2,5\n", options).values, (Values{1.5, 2.5}));
  options.decimal_comma = Choice::no;
  EXPECT_EQ(read("1,234;-1,234,567.5\n", options).values, (Values{1234, -1234567.5}));
  expect_part(read("1,23;4\n", options).error, "is \"1,23\"");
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

void expect_six_rows(const Contents& got) {
  EXPECT_EQ(got.error, "");
  EXPECT_EQ(got.values,
            (Values{0.5, -0.25, 1.5, -0.25, 2.5, -0.25, 3.5, -0.25, 4.5, -0.25, 5.5, -0.25}));
  EXPECT_EQ(got.doubts, Strings{});
}

TEST_F(Files, IdsAndPredictionsAreNoClasses) {
  const Strings ids = {"107", "100", "892", "3", "54", "101"};
  const Strings classes = {"0", "1", "1", "0", "1", "0"};
  for (const char* name : {"ImageId", "PassengerId", "sample_idx", "rowid", "No.", "#", ""}) {
    for (const char* pattern : {"@,S", "@.0,S", "00@,S", "@.000e+00,S"}) {
      const Contents got = read(concat(name, ",a,b\n", six_rows(pattern, ids)));
      expect_six_rows(got);
      EXPECT_EQ(got.ids, ids) << name << ' ' << pattern;
    }
  }
  for (const char* name : {"pred_class", "gt", "argmax", "label", "label_id", "imageID"}) {
    for (const char* pattern : {"S,@", "S,@.0", "S,0"}) {
      expect_six_rows(read(concat("a,b,", name, '\n', six_rows(pattern, classes))));
    }
  }
  for (const char* pattern : {"@,S", "@.0,S", "@.000e+00,S"}) {
    expect_six_rows(read(six_rows(pattern, {"0", "1", "2", "3", "4", "5"})));
  }
  expect_six_rows(read(",,a,b\n" + six_rows("0,@,S", classes)));
}

TEST_F(Files, AColumnThatMayBeNoClassIsInDoubt) {
  const Strings ids = {"107", "100", "892", "3", "54", "101"};
  io::ReadOptions keep;
  keep.keep_columns = {"*"};
  for (const auto& [text, column] : std::vector<std::pair<std::string, int>>{
           // By its name.
           {"a,b,Entropy\n1.5,-2,0.3\n", 3},
           {"sampleWeight,a,b\n0.3,1.5,-2\n", 1},
           {"a,b,latency_ms\n1.5,-2,7.3\n", 3},
           {"a,b,total\n1,2,3\n", 3},
           {"a,b,max,sum\n1.5,0.2,1.5,1.7\n0.1,2.5,2.5,2.6\n", 3},
           {"max,a,b,sum\n1.5,1.5,0.2,1.7\n2.5,0.1,2.5,2.6\n", 4},
           {",a,b\n0.3,1.5,-2\n", 1},
           {"id,a,b\n" + six_rows("0.0,S"), 1},
           // It is unlike the others.
           {six_rows("0,S"), 1},
           {six_rows("@.0,S", ids), 1},
           {"a,b,orchid\n" + six_rows("S,@", ids), 3},
           {"1,5,2\n2,0,7\n3,1,1\n4,9,0\n5,2,2\n", 1},
           {"a,b,t\n" + six_rows("S,170000@.5", ids), 3},
           {"a,b,t\n4,7,90210\n7,4,10115\n8,2,75001\n", 3},
           // The others are probabilities without it.
           {"a,b,z\n0.9,0.1,0.37\n0.2,0.8,1.41\n", 3},
           {"z,a,b\n90,90,10\n80,20,80\n", 1},
           {"u,v,a,b\n0.11,1.3,0.9,0.1\n0.52,2.7,0.2,0.8\n0.3,0.4,0.3,0.7\n", 2},
           {"u,a,b,v\n5.5,0.9,0.1,0.3\n7.5,0.2,0.8,0.6\n6.5,0.3,0.7,0.9\n", 1},
           {"a,b,u,v\n0.9,0.1,0.9,3.5\n0.2,0.8,0.8,1.5\n", 3},
           // It is their maximum, sum, argmax, top softmax, logsumexp or mean.
           {"a,z,b\n1.5,1.5,-2\n0.25,3.5,3.5\n", 2},
           {"a,b,z\n1.5,-2,-0.5\n0.25,3.5,3.75\n", 3},
           {"a,b,c,z\n9,1,2,0\n1,7,3,1\n0,2,8,2\n4,6,1,1\n", 4},
           {"a,b,z\n0.5,-1.5,0.881\n0.25,0.75,0.622\n", 3},
           {"a,b,z\n0.5,0.5,1.193\n1.5,0.5,1.813\n-1.5,0.5,0.627\n2.5,2.5,3.193\n0.25,3.25,3.299\n",
            3},
           {"a,b,z\n1.5,2.5,2\n3,4,3.5\n0.5,0,0.25\n7,2,4.5\n1,0.5,0.75\n", 3},
       }) {
    SCOPED_TRACE(text);
    std::string doubts;
    for (const std::string& doubt : read(text).doubts) doubts += doubt;
    expect_part(doubts, concat("give --skip-column ", column, " or --keep-column ", column));
    EXPECT_EQ(read(text, keep).doubts, Strings{});
  }
}

TEST_F(Files, OrdinaryScoresAreInNoDoubt) {
  for (const std::string& text : Strings{
           "a,b,c\n0.5,0.25,0.25\n0.5,0.1,0.4\n0.5,0.3,0.2\n",
           "win,draw,loss\n0.33,0.33,0.33\n0.7,0.2,0.1\n",
           "a,b,never\n0.9,0.1,0\n0.2,0.8,0\n0.3,0.7,0\n",
           "a,b,c\n1,0,0\n0,1,0\n0,0,1\n0,1,0\n1,0,0\n0,0,1\n",
           "a,b,c\n0.995,0.01,0.03\n0.004,0.998,0.002\n",
           "1,5,2\n2,0,7\n3,1,1\n",
           "1,2,3\n4,5,6\n7,8,9\n10,11,12\n13,14,15\n",
           "7,0.5,1.5\n",
           "a,b,c\n2.0,1.5,0.1\n1.0,2.5,0.3\n3.0,0.2,1.7\n",
           "anna,maxine,summer\n1.5,0.2,-0.7\n0.3,2.5,0.1\n",
           "score_0,score_1,score_2\n1.5,0.2,-0.7\n0.3,2.5,0.1\n",
           "id,a,b\n" + six_rows("-inf,S"),
       }) {
    const Contents got = read(text);
    EXPECT_EQ(got.cols, 3) << text << got.error;
    EXPECT_EQ(got.doubts, Strings{}) << text;
  }
  EXPECT_EQ(read("no,yes\n-1.5,1.5\n0.25,-0.25\n2.5,-2.5\n").doubts, Strings{});
}

TEST_F(Files, ACellThatIsAlmostANumberIsNamed) {
  for (const char* cell :
       {"(1.5)", "5%", "$5", "5 €", "1.5-", "#N/A", "#DIV/0!", "NA", "1 234.5", "1'200", "１.５",
        "3 kg", "5 million", "2k", "<0.01", "(1.5e-3)", "###", "-∞", "tensor(1.5)"}) {
    const std::string message =
        concat("f:2: column 3 (\"b\") is \"", cell, "\", which is not a number");
    // In one row, in every row, and in the only row.
    for (const std::string& rest : {"y,1.5,2.5\n"s, concat("y,1.5,", cell, '\n'), ""s}) {
      expect_refusals({{concat("t,a,b\nx,0.5,", cell, '\n', rest), message}});
    }
  }
  for (const char* cell : {"A1", "3rd", "2024-01-02", "01.02.2024", "1.png", "#12"}) {
    expect_six_rows(read("a,b,t\n" + six_rows("S,@", Strings(6, cell))));
  }
}

TEST_F(Files, ATotalUnderScoresNeedsAnOption) {
  const std::string text = "t,a,b\n" + six_rows("@,S", {"x", "sum", "x", "x", "x", "x"});
  expect_six_rows(read(text));
  for (const char* row : {"Total,18,-1.5\n", "sum,18,-1.5\n", "mean,3,-0.25\n"})
    expect_refusals({{text + row, "f:8: this row may be the total of others"}});
  io::ReadOptions options;
  options.skip_totals = Choice::yes;
  expect_six_rows(read(text + "Total,18,-1.5\n", options));
  options.skip_totals = Choice::no;
  EXPECT_EQ(read(text + "Total,18,-1.5\n", options).values.size(), 14);
}

TEST_F(Files, AStrayQuotationMarkSwallowsNoRows) {
  for (const Strings& cells :
       {Strings{"x", "\"hello", "x", "x", "bye\"", "x"}, Strings{"x", "\"", "\"", "x", "x", "x"},
        Strings{"x", "\"hello", "x", "said \"x", "x", "x"}}) {
    expect_refusals({{"t\ta\tb\n" + six_rows("@\tS", cells, '\t'), "f:3: a quotation mark opens"},
                     {"a\tb\tt\n" + six_rows("S\t@", cells, '\t'), "f:3: a quotation mark opens"}});
  }
  expect_six_rows(read("t,a,b\n" + six_rows("\"well, yes, no\nor, \"\"so\"\", then\n\",S")));
}

TEST_F(Files, DistinctIntegersAboveFractionsAreAHeader) {
  const Contents bare = read("1,2\n" + six_rows("S"));
  EXPECT_EQ(bare.names, (Strings{"1", "2"}));
  expect_part(bare.doubts.at(0), "may be a header or a row");
  EXPECT_EQ(read("1 2\n1 0.5 1.5\n2 2.5 0.25\n").names, (Strings{"1", "2"}));
  const Contents indexed = read(",20,10\n" + six_rows("7,S"));
  expect_six_rows(indexed);
  EXPECT_EQ(indexed.names, (Strings{"20", "10"}));
  for (const char* row : {"2,2\n", "-1,2\n", "1.0,2.0\n"}) {
    EXPECT_EQ(read(row + six_rows("S")).values.size(), 14) << row;
  }
}

TEST_F(Files, ACommentThatFitsTheRowsIsTheirHeader) {
  const Contents got = read("# 1 2\n" + six_rows("S", Strings(6), ' '));
  expect_six_rows(got);
  EXPECT_EQ(got.names, (Strings{"1", "2"}));
  EXPECT_EQ(read("# 1,2\n\n" + six_rows("S")).names, Strings{});
  EXPECT_EQ(read("# one,two\na,b\n" + six_rows("S")).names, (Strings{"a", "b"}));
}

TEST_F(Files, AColumnOfMostlyTextIsText) {
  expect_six_rows(read("token,a,b\n" + six_rows("@,S", {"in", "1999", "it", "was", "nan", "x"})));
  expect_refusals({{"a,b\n1,2\n3,4\n5,x\n", "give --skip-column"}});
}

TEST_F(Files, CommentsAmongRowsArePassedOver) {
  expect_six_rows(read("a,b\n" + six_rows("S") + "# done\n"));
  expect_six_rows(read(six_rows("S", Strings(6), ' ') + "# done in 12 s\n"));
  expect_six_rows(read(six_rows("S\n# one\n# two\n# three")));
  expect_six_rows(
      read("t,a,b\n" + six_rows("@,S", {"x", "# x", "x", "x", "x", "# x"}) + "# done\n"));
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
                   {"1.5,2,z\n1,2,x\n", "has no header"}},
                  with_side("y"));
}

TEST_F(Files, BadTablesNameLineAndCause) {
  expect_refusals({
      {"\n \n", "f: has no rows"},
      {"a,b\n", "f: has a header, but no rows"},
      {"\"\"\n\"\"\n", "f:1: has no column of numbers"},
      {"t,a\nx\ny\nz,1\n", "f:2: has fewer fields than"},
      {"t,a,b\nx,tbd,tbd\nz,1,2\n", "f:2: column 2 (\"a\") is \"tbd\""},
      {"t,a\nx,1\nSource: census\n", "f:3: has fewer fields than"},
      {"just\nwords\n", "f:1: has no column of numbers"},
      {"a,b\n1,2\n\n3,x\n", "f:4: column 2 (\"b\") is \"x\", which is not a number"},
      {"1,x,3\n4,5,6\n", "f:1: column 2 is \"x\""},
      {"1,2,x,4\n", "f:1: column 3 is \"x\""},
      {"\"a\r\nb\",c\r\n1,2\r\n3,\r\n", "f:4: column 2 (\"c\") is \"\""},
      {"a,b\nNA,NA\n1,2\n", "f:2: column 1 (\"a\") is \"NA\""},
      {"1,2,3\n4,5\n", "f:2: has fewer fields than"},
      {"1,2\n4,5,6\n", "f:2: has more fields than"},
      {"a,b\n1,2\n\"3,4\n5,6\n", "f:3: a quotation mark opens and never closes"},
      {"1.5;2.5\n3,5;4\n",
       "f:2: column 1 is \"3,5\", which is not a number; name the decimal mark"},
      {"1,234\t5\n6\t7\n", "f:1: column 1 is \"1,234\", which may have a thousands separator"},
      {"1,5;2\n1.234,5;7\n", "--decimal point or comma"},
      {"1,5;2\n1,234.5;7\n", "--decimal point or comma"},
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
  io::ReadOptions options = with_side("y");
  EXPECT_TRUE(read(text, options, 333).values == expected);
  options.executor = &pool;
  EXPECT_TRUE(read(text, options, 1 << 20).values == expected);
  std::string bad = "1,2,?,z\n";
  for (int i = 0; i < 12; ++i) bad += bad;
  expect_part(read(text + bad, options, 1 << 20).error, "f:20202: column 3");
}

TEST_F(Files, LabelsAreReadInAnyLayout) {
  const Strings labels = {"0", "2", "3"};
  for (const char* text :
       {"0\n2\n3", "My labels\n\nlabel\n0\r\n2\r\n3\r\n", "0,2,3\n", "0 2 3", "0;\n2;\n3;\n",
        "id,label,x\n9,0,1\n8,2,1\n7,3,1\n", "a 1.png,0\na 2.png,2\na 3.png,3\n",
        "1\t0\n2\t2\n3\t3\n", "\"x\"\n\"1\",0\n\"2\",2\n\"3\",3\n"}) {
    const Contents got = read_column(scratch.write("f", text));
    EXPECT_EQ(got.cells, labels) << text << got.error;
  }
  const Strings names = {"cat", "sea lion, young"};
  EXPECT_EQ(read_column(scratch.write("f", "cat\nsea lion, young\n")).cells, names);
  EXPECT_EQ(read_column(scratch.write("f", "0\ncat\n\"sea lion, young\"\n")).cells, names);
  EXPECT_EQ(read_column(scratch.write("f", "0\n0\n2\n3\n"), "", Choice::yes).cells, labels);
  EXPECT_EQ(read_column(scratch.write("f", "x,y,label\n1,1,0\n1,1,2\n1,1,3\n")).cells, labels);

  const std::string table = scratch.write("f", "p,q\n5,0\n1,2\n5,3\n");
  expect_part(read_column(table).error, "pick one with --labels-name: \"p\", \"q\"");
  EXPECT_EQ(read_column(table, "q").cells, labels);
  EXPECT_EQ(read_column(table, "2").cells, labels);
}

}  // namespace
}  // namespace ksubset::test
