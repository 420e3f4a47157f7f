#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "process.hpp"

namespace ksubset::test {
namespace {

/// Each test's classifier is perfect, so any other accuracy shows a wrong pairing or a wrong class.
class LossTables : public testing::Test {
 protected:
  Outcome run(const std::string& scores, const std::string& labels, const std::string& options) {
    scratch.write("s", scores);
    scratch.write("y", labels);
    const char* source = labels.empty() ? "--label-column label " : "--labels y ";
    return Process(scratch.path(), io::concat("\"$K\" loss s -k 1 --json ", source, options))
        .finish();
  }

  void expect_perfect(const std::string& scores, const std::string& labels,
                      const std::string& options = "", Index classes = 2) {
    SCOPED_TRACE(io::concat(io::quote(scores), ' ', io::quote(labels), ' ', options));
    const Outcome outcome = run(scores, labels, options);
    ASSERT_EQ(outcome.err, "");
    const auto summary = nlohmann::json::parse(outcome.out);
    EXPECT_EQ(summary.at("top1_accuracy"), 1);
    EXPECT_EQ(summary.at("classes"), classes);
  }

  void expect_refused(const std::string& scores, const std::string& labels,
                      const std::string& message, const std::string& options = "") {
    const Outcome outcome = run(scores, labels, options);
    EXPECT_EQ(outcome.status, 1) << scores << labels;
    EXPECT_NE(outcome.err.find(message), std::string::npos)
        << message << " is not in: " << outcome.err;
  }

  /// Rows for cat, dog and dog, after these first fields.
  static std::string three_rows(const char* name, const char* a, const char* b, const char* c) {
    return io::concat(name, ",cat,dog\n", a, ",0.9,0.1\n", b, ",0.2,0.8\n", c, ",0.3,0.7\n");
  }

  static std::string with_ids(const char* name, const char* dtype, const char* shape,
                              const std::string& data, const std::vector<Index>& ids) {
    const std::string header = io::concat(
        "{\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":[0,)",
        data.size(), R"(]},"ids":{"dtype":"I64","shape":[)", ids.size(), R"(],"data_offsets":[)",
        data.size(), ',', data.size() + 8 * ids.size(), "]}}");
    return bytes_of<Index>({std::ssize(header)}) + header + data + bytes_of(ids);
  }

  Scratch scratch;
};

TEST_F(LossTables, RowsFindTheirLabelsById) {
  expect_perfect("id,cat,dog\n1,0.9,0.1\n2,0.2,0.8\n", "id,label\n2,dog\n1,cat\n");
  const std::string scores = three_rows("id", "1", "2", "3");
  for (const char* labels :
       {"ImageId,Label\n3,1\n2,1\n1,0\n", "label;ID\ndog;2,0\ncat;1,0\ndog;3,0\n",
        ",id,label\n0,02,dog\n1,01,cat\n2,03,dog\n", ",label\n2,dog\n3,dog\n1,cat\n",
        "\"x\"\n\"3\" 1\n\"1\" 0\n\"2\" 1\n", "2,dog\n1,cat\n3,dog\n",
        "key,breed\n2,dog\n1,cat\n3,dog\n", "id,label\n2,dog\n1,cat\n3,dog\n1,cat\n"}) {
    expect_perfect(scores, labels);
  }
  expect_perfect(three_rows("", "0", "1", "2"), ",0\n2,1\n1,1\n0,0\n");
  expect_perfect(three_rows("Unnamed: 0", "7", "3", "5"), ",y\n3,1\n5,1\n7,0\n");
  expect_perfect(three_rows("path", "a.png", "b.png", "c.png"),
                 "file,label\nc.png,1\na.png,0\nb.png,1\n");
  expect_perfect(three_rows(",", "x,0", "x,1", "y,0"), ",,label\ny,0,1\nx,1,1\nx,0,0\n");
  expect_perfect(three_rows("user_id,part", "1,a", "1,b", "2,a"),
                 "part,user_id,y\nb,1,1\na,2,1\na,1,0\n");
  expect_perfect(three_rows(",file", "0,a", "1,b", "2,c"), ",label\n2,1\n1,1\n0,0\n");
  expect_perfect(three_rows("id", "1", "2", "2"), "id,label\n2,dog\n1,cat\n");
}

TEST_F(LossTables, IdsKeepEveryDigit) {
  constexpr Index kId = 1234567890123456789;
  const std::string tensors =
      with_ids("logits", "F32", "[2,2]", bytes_of<float>({1, 0, 0, 1}), {kId, kId + 1});
  const std::string labels = with_ids("labels", "U8", "[2]", {1, 0}, {kId + 1, kId});
  const std::string text = io::concat("id,label\n", kId + 1, ",1\n", kId, ",0\n");
  expect_perfect(tensors, labels);
  expect_perfect(tensors, text);
  expect_perfect(io::concat("id,a,b\n", kId, ",0.9,0.1\n", kId + 1, ",0.2,0.8\n"), labels);
  expect_refused(tensors, with_ids("labels", "U8", "[2]", {1, 0}, {kId + 2, kId}),
                 "s: element 1: id \"1234567890123456790\" has no label in y");
}

TEST_F(LossTables, LeadingZerosArePaddingUnlessTheyTellIdsApart) {
  const std::string scores = three_rows("id", "007", "7", "8");
  expect_perfect(scores, "id,label\n007,0\n7,1\n8,1\n");
  expect_refused(scores, "id,label\n7,1\n007,0\n8,1\n",
                 "s:3: id \"7\" has other leading zeros at y:3");
  expect_refused(scores, "id,label\n7,1\n8,1\n", "s:3: id \"7\" has other leading zeros at y:2");
  expect_perfect(three_rows("id", "000", "007", "007"), "id,label\n7,1\n0,0\n");
  expect_perfect(three_rows("id", "7", "7", "12"), "id,label\n007,0\n007,1\n012,1\n");
}

TEST_F(LossTables, AnIdWithNoPartnerIsNamed) {
  const std::string scores = three_rows("id", "1", "2", "3");
  expect_refused(scores, "id,label\n3,1\n1,0\n4,1\n", "s:3: id \"2\" has no label in y");
  expect_refused(scores, "id,label\n1,0\n2,1\n", "s:4: id \"3\" has no label in y");
  expect_refused(scores, "id,label\n1,0\n2,1\n3,1\n9,1\n", "y:5: id \"9\" has no row in s");
  expect_refused(scores, "ImageId,label\n7,0\n8,1\n9,1\n", "s:2: id \"1\" has no label in y");
  expect_refused(three_rows("id", "1", "1", "3"), "id,label\n1,0\n2,1\n3,1\n",
                 "id \"2\" has no row");
  expect_refused(three_rows("id", "1", "1", "3"), "id,label\n3,1\n1,0\n1,1\n",
                 "y:4: id \"1\" comes again with another label");
  expect_refused(three_rows("file", "a.png", "b.png", "c.png"), "image,label\nb,1\na,0\nc,1\n",
                 "s:2: id \"a.png\" has no label in y");
  const std::string split = ",label\n8,0\n5,1\n6,1\n";
  expect_refused(three_rows("", "0", "1", "2"), split, "give --pair-by position");
  expect_perfect(three_rows("", "0", "1", "2"), split, "--pair-by position");
}

TEST_F(LossTables, RowNumbersAndUnrelatedColumnsPairByPosition) {
  const std::string counted = three_rows("", "0", "1", "2");
  for (const char* labels :
       {"ImageId,Label\n1,0\n2,1\n3,1\n", "id,label\n94,0\n17,1\n55,1\n",
        "file,label\nc,0\nb,1\na,1\n", "\"\",\"x\"\n\"1\",0\n\"2\",1\n\"3\",1\n", "cat\ndog\ndog\n",
        "label,age\n0,2\n1,40\n1,1\n"}) {
    expect_perfect(counted, labels);
  }
  expect_perfect(three_rows("id", "1", "1", "2"), "id,label\n1,0\n1,1\n2,1\n");
  expect_perfect("cat,dog\n0.9,0.1\n0.2,0.8\n0.3,0.7\n", ",label\n8,0\n5,1\n6,1\n");
  expect_refused(counted, "id,label\n94,0\n17,1\n", "y: has 2 labels, but s has more rows");
}

TEST_F(LossTables, ShuffledRowNumbersInOneFileNeedAnOption) {
  const std::string bare = "cat,dog\n0.9,0.1\n0.2,0.8\n0.3,0.7\n";
  expect_refused(bare, ",label\n2,1\n0,0\n1,1\n", "y: its ids may be the row numbers of s");
  expect_perfect(bare, ",label\n2,1\n0,0\n1,1\n", "--pair-by id");
  expect_perfect(bare, ",label\n2,0\n0,1\n1,1\n", "--pair-by position");
  expect_refused(three_rows("id", "3", "1", "2"), "dog\ndog\ncat\n", "give --pair-by id if so");
  expect_perfect(three_rows("id", "3", "1", "2"), "dog\ndog\ncat\n", "--pair-by id");
  expect_refused(bare, "cat\ndog\ndog\n", "y: shares no ids with s", "--pair-by id");
}

TEST_F(LossTables, OptionsNameTheIdColumns) {
  const std::string scores = three_rows("id,zip", "1,70", "2,80", "3,90");
  expect_perfect(scores, "id,zip,label\n1,90,1\n2,80,1\n3,70,0\n", "--id-column zip");
  expect_perfect(scores, "id,code,label\n1,90,1\n2,80,1\n3,70,0\n",
                 "--id-column zip --labels-id-column code");
  expect_refused(scores, "cat\ndog\ndog\n", "shares no ids", "--id-column zip");
  expect_refused(scores, npy("|u1", "(3,)", {0, 1, 1}), "has no column \"a\"",
                 "--labels-id-column a");
}

TEST_F(LossTables, LongFilesPairInAnyOrderOnAnyThreads) {
  std::vector<Index> ids(60000);
  std::iota(ids.begin(), ids.end(), 0);
  std::string scores = "id,a,b\n";
  for (const Index id : ids) scores += io::concat(id, id % 3 == 0 ? ",0.9,0.1\n" : ",0.2,0.8\n");
  // In step for far longer than the lines by which a layout is judged.
  std::shuffle(ids.begin() + 5000, ids.end(), std::mt19937(1));
  std::string labels = ",label\n";
  for (const Index id : ids) labels += io::concat(id, id % 3 == 0 ? ",a\n" : ",b\n");
  for (const char* threads : {"--threads 1", "--threads 3"})
    expect_perfect(scores, labels, threads);
}

TEST_F(LossTables, AColumnThatMayBeAClassNeedsAnOptionOrALabel) {
  const std::string scores =
      "confidence,cat,dog,label\n0.9,0.9,0.1,0\n0.8,0.2,0.8,1\n0.7,0.3,0.7,1\n";
  expect_refused(scores, "", "s:1: column 1 (\"confidence\") may be a class or not");
  expect_perfect(scores, "", "--skip-column confidence");
  const std::string beyond = "a,b,c,label,H\n1.5,0.2,-1,0,0.7\n0.3,2.5,0.1,1,0.4\n";
  expect_refused(beyond, "", "column 5 (\"H\") may be a class or not");
  expect_perfect(beyond, "", "--skip-column H", 3);
  const std::string games = "win,draw,loss\n2.5,0.1,-1\n-0.5,0.3,1.5\n";
  expect_refused(games, "0\n2\n", "(\"loss\") may be a class or not");
  expect_perfect(games, "0\n2\n", "--keep-column loss", 3);
  expect_perfect(games, "win\nloss\n", "", 3);
}

TEST_F(LossTables, NoOtherIdMayContradictThePairing) {
  for (const char* labels :
       {"index,file,label\n0,c,1\n1,b,1\n2,a,0\n", "index,image,label\n0,c,1\n1,b,1\n2,a,0\n"}) {
    expect_refused(three_rows("index,file", "0,a", "1,b", "2,c"), labels,
                   "id \"0,a\" has no label");
    expect_perfect(three_rows("index,file", "0,a", "1,b", "2,c"), labels, "--id-column file");
  }
  expect_refused(three_rows("id", "11", "12", "13"), "number,label\n14,1\n12,1\n11,0\n",
                 "id \"13\" has no label");
  expect_refused(three_rows("id", "a.jpg", "b.jpg", "c.jpg"), "image_name,label\nc,1\nb,1\na,0\n",
                 "id \"a.jpg\" has no label");
  const std::string frames = three_rows("file", "a", "b", "b");
  expect_perfect(frames, "image,label\na,0\nb,1\nb,1\n");
  expect_refused(frames, "image,label\nb,1\nb,1\na,0\n", "s:2: has id \"a\", but y:2 has id \"b\"");
  expect_perfect(frames, "image,label\nb,1\nb,1\na,0\n",
                 "--id-column file --labels-id-column image");
  expect_perfect(three_rows("guess", "dog", "cat", "dog"), "name,label\ncat,0\ndog,1\ndog,1\n");
  expect_perfect(three_rows("id", "2101.00001", "2101.00417", "2102.1"),
                 "id,label\n2102.1,1\n2101.00001,0\n2101.00417,1\n");
}

TEST_F(LossTables, AClassThatTheLabelsFileHasTooMayBeAnId) {
  const std::string scores = "key,cat,dog\n1.5,2.9,0.1\n0.25,0.2,1.8\n";
  const std::string labels = "key,label\n0.25,1\n1.5,0\n";
  expect_refused(scores, labels, "column \"key\" may be a class or an id");
  expect_perfect(scores, labels, "--id-column key");
  expect_perfect(scores, "key,label\n7,1\n8,2\n", "--keep-column key", 3);
  expect_perfect(three_rows("id", "1", "2", "3"), "cat,dog,label\n1,0,0\n0,1,1\n0,1,1\n");
}

TEST_F(LossTables, TwoColumnsThatMayHoldTheLabelsNeedAnOption) {
  const std::string scores = three_rows("id", "1", "2", "3");
  for (const char* names : {"landmark_id,fold", "category_id,site"}) {
    const std::string labels = io::concat("id,", names, "\n1,0,1\n2,1,0\n3,1,0\n");
    expect_refused(scores, labels, "pick one with --labels-name");
    expect_perfect(scores, labels, "--labels-name 2");
  }
  expect_refused(scores, "id,is_dog,fold\n1,False,1\n2,True,0\n3,True,0\n", "--labels-name");
  expect_refused(scores, "category_id,fold\n1,0\n0,1\n1,1\n", "--labels-name");
  expect_perfect(scores, "truth,pred\n0,dog\n1,cat\n1,cat\n");
  expect_perfect(scores, "id,Expected,Usage\n1,0,Public\n2,1,Public\n3,1,Public\n");
}

TEST_F(LossTables, AClassIsNotDroppedForItsName) {
  expect_perfect("image,text,audio,label\n1.0,0.0,0.0,0\n0.0,1.0,0.0,1\n0.0,0.0,1.0,2\n", "", "",
                 3);
  for (const char* rows : {"9,1,0,0\n1,8,1,1\n0,1,9,2\n", "0,0.3,0.7,2\n0,0.6,0.4,1\n"}) {
    for (const char* name : {"image", "target", "pred"}) {
      const std::string scores = io::concat(name, ",text,audio,label\n", rows);
      expect_refused(scores, "", "give --skip-column 1 or --keep-column 1");
      expect_perfect(scores, "", io::concat("--keep-column ", name), 3);
    }
  }
  for (const char* names : {"none,mild,severe", "NA,EU,AS", "<18,18-30,60+", "30 km/h,50 km/h,stop",
                            "-,A,C", "5 mg,10 mg,20 mg"})
    expect_perfect(io::concat(names, "\n0.7,0.2,0.1\n0.1,0.2,0.7\n"), "label\n0\n2\n", "", 3);
  for (const char* name : {"id", "national_id"}) {
    const std::string votes = io::concat("en,", name, ",fr,label\n7,2,1,0\n1,9,3,1\n0,4,6,2\n");
    expect_refused(votes, "", "--keep-column 2");
    expect_perfect(votes, "", "--keep-column 2", 3);
  }
  expect_perfect("10,7,3\n1.5,0.2,0.1\n0.2,2.5,0.3\n0.1,0.4,3.5\n", "10\n7\n3\n", "", 3);
  expect_perfect(three_rows("fold", "0", "0", "0"), "cat\ndog\ndog\n");
  expect_perfect("Total,Mean,label\n0.9,0.1,Total\n0.2,0.8,Mean\n0.5,0.4,0\n", "");
}

TEST_F(LossTables, RunningOutOfMemorySaysWhatFor) {
  if (!starts_in_little_memory()) GTEST_SKIP() << "this build needs more than the limit to start";
  const auto error = [&](const std::string& command) {
    return Process(scratch.path(), "ulimit -v 100000; " + command + " -k 1 --threads 1")
        .finish()
        .err;
  };
  scratch.write("s", three_rows("id", "1", "2", "3"));
  EXPECT_EQ(error("(echo id,label; yes 1,0) | \"$K\" loss s --labels -"),
            "ksubset: error: out of memory: cannot allocate space for the labels and ids of "
            "standard input\n");
  scratch.write("s", npy("<f8", "(1,16000000)"));
  scratch.write("y", "0\n");
  EXPECT_TRUE(error("cat s /dev/zero | \"$K\" loss - --labels y")
                  .ends_with(" for a block of rows of 16000000 scores from standard input\n"));
}

TEST_F(LossTables, AScoreInBracketsIsNamed) {
  expect_refused("cat,dog,fox,label\n0.5,(1.5),2.5,2\n0.7,(0.5),0.1,0\n", "",
                 "s:2: column 2 (\"dog\") is \"(1.5)\", which is not a number");
}

TEST_F(LossTables, TheCountOfLabelsTellsAHeaderFromARow) {
  expect_perfect("1,2\n0.9,0.1\n0.2,0.8\n", "1\n2\n");
  expect_perfect("0,1\n1,0\n", "1\n0\n");
  expect_refused("0,1\n1,0\n0,1\n", "label\n0\n1\n", "s:1: \"0,1\" may be a header or a row");
  // Both as pandas writes them, so that the counts agree either way.
  expect_refused("0,1\n1,0\n0,1\n", "0\n0\n1\n", "give --header yes or no");
  expect_refused("0,1\n1,0\n0,1\n", "0\n0\n1\n", "give --labels-header yes or no", "--header yes");
  expect_perfect("0,1\n1,0\n0,1\n", "0\n0\n1\n", "--header yes --labels-header yes");
}

TEST_F(LossTables, LabelsThatCountFromOneNeedAnOption) {
  const std::string scores = "a,b,c\n0.7,0.2,0.1\n0.1,0.8,0.1\n0.6,0.1,0.3\n0.3,0.5,0.2\n";
  expect_refused(scores, "1\n2\n1\n2\n", "y: the labels may count from 1");
  expect_perfect(scores, "1\n2\n1\n2\n", "--first-label 1", 3);
  expect_perfect(scores, "1\n2\na\n-100\n", "--first-label 1", 3);
  expect_refused(scores, "1\n2\n1\n3\n", "if they count from 1, give --first-label 1");
  expect_refused(scores, "1\n2\n1\n0\n", "classes run from 1 to 3", "--first-label 1");
  const auto summary = [&](const char* labels, const char* options) {
    return nlohmann::json::parse(run(scores, labels, options).out);
  };
  EXPECT_EQ(summary("1\n2\n1\n0\n", "--first-label 1 --ignore-index 0").at("ignored_rows"), 1);
  // A classifier may just be wrong.
  EXPECT_EQ(summary("1\n2\n1\n2\n", "--first-label 0").at("top1_accuracy"), 0);
  for (const char* labels : {"b\nc\nb\nc\n", "1\n2\n1\n0\n", "2\n2\n2\n2\n"})
    EXPECT_EQ(summary(labels, "").at("top1_accuracy"), 0) << labels;
}

TEST_F(LossTables, LabelsMatchNamesInAnyScriptAndEncoding) {
  expect_perfect("Кот,Straße\n0.9,0.1\n0.2,0.8\n", "КОТ\nSTRASSE\n");
  expect_perfect("caf\xe9,th\xe9\n0.9,0.1\n0.2,0.8\n", "café\nthé\n");
  expect_perfect("кот,b\n0.9,0.1\n0.2,0.8\n", "\xea\xee\xf2\nb\n", "--labels-encoding cp1251");
  expect_perfect(",1.0,2.0\n0,0.9,0.1\n1,0.2,0.8\n", "1.0\n2\n");
}

}  // namespace
}  // namespace ksubset::test
