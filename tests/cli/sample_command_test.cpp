#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/text.hpp"
#include "process.hpp"

namespace ksubset::test {
namespace {

class SampleCommand : public testing::Test {
 protected:
  using Json = nlohmann::json;
  using Numbers = std::vector<double>;

  Outcome run(const std::string& arguments, const std::string& before = "") {
    return Process(scratch.path(), io::concat(before, "\"$K\" sample ", arguments)).finish();
  }

  Json json(const std::string& arguments, const std::string& before = "") {
    const Outcome outcome = run("--json " + arguments, before);
    EXPECT_EQ(outcome.status, 0) << arguments << ": " << outcome.err;
    return outcome.status == 0 ? Json::parse(outcome.out) : Json::object();
  }

  /// Many draws with replacement show every item's share of the weight.
  void expect_weights(const std::string& file, const std::string& options, const Numbers& weights) {
    SCOPED_TRACE(io::printable(file) + ' ' + options);
    scratch.write("w", file);
    Json drawn = json("w -k 300 --design multinomial --seed 1 " + options);
    ASSERT_EQ(drawn["items"], weights.size());
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::size_t i = 0; i < drawn["index"].size(); ++i) {
      ASSERT_NEAR(drawn["probability"][i], weights[drawn["index"][i]] / total, 1e-12);
    }
  }

  void expect_told(const std::string& file, const std::string& arguments, int status,
                   const std::string& part) {
    scratch.write("w", file);
    const Outcome outcome = run("w " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments << ": " << outcome.err;
    EXPECT_NE(outcome.err.find(part), std::string::npos) << part << " is not in: " << outcome.err;
    EXPECT_EQ(outcome.out.empty(), status != 0);
  }

  Scratch scratch;
};

TEST_F(SampleCommand, EveryExactDesignCapsALargeWeight) {
  scratch.write("w.txt", "100\n1\n1\n");
  for (const char* design :
       {"systematic", "pivotal", "conditional_poisson", "conditional-poisson"}) {
    Json drawn = json(io::concat("w.txt -k 2 --seed 7 --design ", design));
    EXPECT_EQ(drawn["index"][0], 0);
    EXPECT_EQ(drawn["probability"], Json({1, 0.5}));
    EXPECT_EQ(drawn["scale"], Json({1, 2}));
    EXPECT_EQ(drawn["seed"], 7);
  }
}

TEST_F(SampleCommand, TheReportedSeedRepeatsTheSample) {
  const std::string source = "seq 1000 | ";
  Json first = json("- -k 20", source);
  const std::uint64_t seed = first["seed"];
  EXPECT_LT(seed, std::uint64_t{1} << 53);
  EXPECT_EQ(json(io::concat("- -k 20 --threads 1 --seed ", seed), source), first);
  EXPECT_NE(json("- -k 20", source)["seed"], first["seed"]);
  EXPECT_EQ(json("- -k 1 --seed 18446744073709551615", source)["seed"], UINT64_MAX);

  const Outcome table = run("- -k 20", source);
  const std::size_t start = table.err.find("--seed ");
  ASSERT_NE(start, std::string::npos);
  const std::string option = table.err.substr(start, table.err.find(" draws") - start);
  EXPECT_EQ(run("- -k 20 " + option, source).out, table.out);
}

TEST_F(SampleCommand, SizesAndOptions) {
  EXPECT_EQ(json("- --ratio 0.29", "seq 100 | ")["index"].size(), 29U);
  EXPECT_EQ(json("- --ratio 0 --min-k 3", "seq 100 | ")["k"], 3);
  scratch.write("w", "5 0 3 1 1");
  EXPECT_EQ(json("w --share 0.8 --design topk")["index"], Json({0, 2}));
  EXPECT_EQ(json("w --share 1 -k 3")["k"], 3);
  EXPECT_EQ(json("w -k 5 --epsilon 0.1")["index"], Json({0, 1, 2, 3, 4}));
  EXPECT_EQ(json("w -k 2 --no-scale")["scale"], Json({1, 1}));
  EXPECT_EQ(json("w -k 9 --design multinomial")["index"].size(), 9U);
  EXPECT_EQ(json("w -k 0")["index"], Json::array());
  Json poisson = json("w -k 2 --design poisson --seed 3");
  for (const Index index : poisson["index"]) EXPECT_GE(index, 0);
}

TEST_F(SampleCommand, ReadsARowAColumnOrANamedColumn) {
  for (const char* file : {
           "2\n0.5\n7\n",
           "2,0.5,7",
           "2 0.5 7\r\n",
           "a;b;c\n2;0,5;7\n",
           "weights,2,0.5,7\n",
           "size\n2\n0,5\n7\n",
           "2\n0,5\n7\n",
           "my weights\n\"2\"\n\"0.5\"\n\"7\"\n",
           "# w\n2.0e+00\n5.0e-01\n7.0e+00\n",
           ",0\n0,2\n1,0.5\n2,7\n",
           "Results\n\"\",0\n\"1\",2\n\"2\",0.5\n\"3\",7\n",
           ",0,1,2\n0,2,0.5,7\n",
           "0,1,2\n2,0.5,7\n",
           "1,2\n2,0.5\n3,7\n",
           "\"x\"\n\"1\" 2\n\"2\" 0.5\n\"3\" 7\n",
           "Bern,2\nChur,0.5\nZug,7\n",
           "town_id,size\n351,2\n3901,0.5\n1711,7\n",
           "town,note,size\nBern,capital,2\nChur,,0.5\nZug,,7\n",
           "Weights\n\narea,Weight,\n1.5,2,\n2.5,0.5,\n,7\n",
       }) {
    expect_weights(file, "", {2, 0.5, 7});
  }
  expect_weights("0,1\n1,0.5\n2,7\n", "", {1, 0.5, 7});
  expect_weights("2,5\n7,25\n", "--decimal comma", {2.5, 7.25});
  expect_weights("size\n2,5\n7,25\n", "", {2.5, 7.25});
  expect_weights("0\n2.5\n7.5\n", "--header yes", {2.5, 7.5});
  expect_weights("12\n4.500\n", "--decimal point", {12, 4.5});
  expect_weights("1.000\n4.500\n", "", {1, 4.5});
  expect_weights("Towns\n\nP75\n3\n4\n", "", {3, 4});
  expect_weights("Towns\nP75\n3\n4\n", "--skip-lines 1", {3, 4});
  expect_weights("size\n4\n5\n\n# later\n7\n\n", "", {4, 5, 7});
  expect_weights("day,code,size\n01.02.2020,A1,1\n02.02.2020,B2,3\n", "", {1, 3});
  expect_weights("id,weight\n7,3\n", "", {3});

  const std::string table = "town,area,2020,id\nBern,NA,2,5\n\"Chur, GR\",,6,9\n";
  expect_weights(table, "--column 2020", {2, 6});
  expect_weights(table, "--column ID", {5, 9});
  expect_weights("Size\ntown,size\nBern,2\nChur,6\n", "--column size", {2, 6});
  expect_weights("4,9,1\n5,3,2\n", "--column 2", {9, 3});
  expect_weights("4,9,1\n5,3,2\n", "--row 2", {5, 3, 2});
}

TEST_F(SampleCommand, ReadsArrays) {
  const std::string data = bytes_of<float>({1, 2, 3, 4, 5, 6});
  for (const char* shape : {"(6,)", "(1,6)", "(6,1)", "(1,6,1)"}) {
    expect_weights(npy("<f4", shape, data), "", {1, 2, 3, 4, 5, 6});
  }
  expect_weights(npy("<i8", "(2,)", bytes_of<Index>({3, 1})), "", {3, 1});
  expect_weights(npy("<f4", "(2,3)", data), "--row 2", {4, 5, 6});
  expect_weights(npy("<f4", "(2,3)", data), "--column 3", {3, 6});
  expect_weights(npy("<f4", "(2,3)", data, true), "--column 3", {5, 6});
  expect_told(npy("<f4", "(2,3)", data), "-k 1", 1, "pick the weights with --row or --column");
  expect_told(npy("<f4", "(2,3)", data), "-k 1 --row 3", 1, "has 2 rows, so no row 3");
  expect_told(npy("<f4", "(7,)", data), "-k 1", 1, "truncated");
  expect_told(npy("<f4", "(0,)"), "-k 0", 1, "holds no weights");

  const std::string header = R"({"ids":{"dtype":"F32","shape":[3],"data_offsets":[0,12]},)"
                             R"("weights":{"dtype":"F32","shape":[3],"data_offsets":[12,24]}})";
  const std::string tensors = bytes_of<Index>({std::ssize(header)}) + header + data;
  expect_weights(tensors, "", {4, 5, 6});
  expect_weights(tensors, "--column ids", {1, 2, 3});
  expect_weights(tensors, "--tensor ids", {1, 2, 3});
  EXPECT_EQ(json("w -k 1 --design topk --name-column ids")["name"], Json({"3"}));
}

TEST_F(SampleCommand, AVectorMayBeLongerThanAnyRow) {
  constexpr Index kItems = (Index{1} << 24) + 1;
  scratch.write("w.npy", npy("|u1", io::concat('(', kItems, ",)"), std::string(kItems, '\1')));
  Json drawn = json("w.npy -k 2");
  EXPECT_EQ(drawn["items"], kItems);
  EXPECT_LT(drawn["index"][0], drawn["index"][1]);
  EXPECT_DOUBLE_EQ(drawn["scale"][1], kItems / 2.0);
}

TEST_F(SampleCommand, NamesStayText) {
  scratch.write("w.csv", "name,weight\n=1+1,2\n\"a \"\"b\"\", \\\nc\",2\nZ\xfcrich,2\nnever,0\n");
  const std::string arguments = "w.csv -k 3 --name-column name --seed 0";
  EXPECT_EQ(json(arguments)["name"], Json({"=1+1", "a \"b\", \\\nc", "Z\u00fcrich"}));
  EXPECT_EQ(run(arguments).out,
            "index,probability,scale,name\n0,1,1,'=1+1\n1,1,1,\"a \"\"b\"\", \\\nc\"\n"
            "2,1,1,Z\u00fcrich\n");
  scratch.write("row.csv", "cat,dog\n1,2\n");
  EXPECT_EQ(json("row.csv -k 1 --design topk")["name"], Json({"dog"}));
}

TEST_F(SampleCommand, AnOutputIsWholeOrUntouched) {
  scratch.write("w.csv", "1\n3\n");
  EXPECT_EQ(run("w.csv -k 2 -o out.tsv").out, "");
  const std::string written = "index\tprobability\tscale\n0\t1\t1\n1\t1\t1\n";
  EXPECT_EQ(read_file(scratch.path("out.tsv")), written);
  EXPECT_EQ(run("w.csv -k 3 -o out.tsv").status, 1);
  EXPECT_EQ(read_file(scratch.path("out.tsv")), written);
  EXPECT_EQ(run("w.csv -k 2 -o ./w.csv").status, 2);
  EXPECT_EQ(run("w.csv -k 2 >/dev/full").status, 1);
  EXPECT_EQ(list_folder(scratch.path()), (std::vector<std::string>{"out.tsv", "w.csv"}));
  run("w.csv -k 2 --output out.json");
  EXPECT_EQ(Json::parse(read_file(scratch.path("out.json")))["index"], Json({0, 1}));
}

TEST_F(SampleCommand, ARowIsNotLostForHoldingText) {
  const std::string file = "size,site\n900,North\n50,17\n50,18\n";
  for (const char* options : {"--column 1 --header yes", "--column 1", "--column size"}) {
    expect_weights(file, options, {900, 50, 50});
  }
  expect_weights("size,a,b\n900,North,Upper\n50,17,1\n50,18,2\n", "--column 1", {900, 50, 50});
  expect_told("900,North\n50,17\n50,18\n", "-k 1 --column 1", 1, "may be a header or a row");
  expect_told("$4\n5\n7\n", "-k 1", 1, "w:1: column 1 is \"$4\"");
  expect_told("size\nunknown\n5\n7\n", "-k 1", 1, "w:2: column 1 (\"size\") is \"unknown\"");
  expect_told(",5,7", "-k 1", 1, "w:1: column 1 is \"\"");
}

TEST_F(SampleCommand, APlainTableGetsNoNote) {
  for (const char* file :
       {"town,size\nA,1\nB,3\n", "price,weight\n$5,1\n$6,3\n", ",size\n0,1\n1,3\n"}) {
    expect_weights(file, "", {1, 3});
    EXPECT_EQ(run("w -k 1 --seed 1").err, "");
  }
}

TEST_F(SampleCommand, IdsKeepEveryDigit) {
  const auto tensors = [](const char* dtype, std::uint64_t id) {
    const std::string header =
        io::concat(R"({"ids":{"dtype":")", dtype, R"(","shape":[1],"data_offsets":[0,8]},)",
                   R"("w":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}})");
    return bytes_of<Index>({std::ssize(header)}) + header + bytes_of(std::vector{id}) + '\1';
  };
  for (const auto& [file, id] : std::vector<std::pair<std::string, std::string>>{
           {tensors("I64", 1234567890123456789), "1234567890123456789"},
           {tensors("U64", UINT64_MAX), "18446744073709551615"},
           {"ids,w\n001234567890123456789012,1\n", "001234567890123456789012"}}) {
    scratch.write("w", file);
    EXPECT_EQ(json("w -k 1 --name-column ids")["name"], Json({id}));
    EXPECT_EQ(run("w -k 1 --name-column ids").out,
              "index,probability,scale,name\n0,1,1," + id + '\n');
  }
}

TEST_F(SampleCommand, ANameIsNeverGarbled) {
  expect_told("name,weight\n\x8aKoda \x80,1\n", "-k 1 --name-column name", 1, "--encoding");
  EXPECT_EQ(json("w -k 1")["items"], 1);
  EXPECT_EQ(json("w -k 1 --name-column name --encoding windows-1252")["name"], Json({"ŠKoda €"}));
}

TEST_F(SampleCommand, FormattedNumbersAreNotPassedOver) {
  for (const char* cell : {"$5", "1%", "\"2,5 %\"", "5\u00a0\u20ac", "\2435", "CHF 5.50", "US$5m",
                           "\"$1,200.50\"", "\"1,234,567\"", "1'200"}) {
    const std::string file = io::concat("year,sales\n2020,", cell, "\n2021,", cell, '\n');
    expect_told(file, "-k 1", 1, "--column: \"year\", \"sales\"");
    expect_told(file, "-k 1 --column sales", 1, "w:2: column 2 (\"sales\") is ");
  }
  const std::string shares = "zip,share\n8001,1%\n8002,2%\n9003,97%\n";
  expect_weights(shares, "--column zip", {8001, 8002, 9003});
  expect_weights(shares, "--skip-column share", {8001, 8002, 9003});
  const std::string grouped = "town,size\nA,\"1,200\"\nB,5\n";
  expect_told(grouped, "-k 1", 1,
              "w:2: column 2 (\"size\") is \"1,200\", which may have a thousands");
  expect_weights(grouped, "--decimal point", {1200, 5});
  expect_weights(grouped, "--decimal comma", {1.2, 5});
}

TEST_F(SampleCommand, ARowThatMayBeATotalNeedsAnOption) {
  struct Case {
    const char* file;
    const char* line;
    Numbers items;
    Numbers all;
  };
  for (const auto& [file, line, items, all] : std::vector<Case>{
           {"A,33.3\nB,33.3\nC,33.3\nTotal,100.0\n",
            "w:4",
            {33.3, 33.3, 33.3},
            {33.3, 33.3, 33.3, 100}},
           {"A,1\nB,2\nGRAND TOTAL:,9\n", "w:3", {1, 2}, {1, 2, 9}},
           {"town,weight\nTotal,3\nA,1\nB,2\n", "w:2", {1, 2}, {3, 1, 2}},
           {"A,4\nNorth total,4\nB,2\nSouth total,2\nSum,6\n", "w:2", {4, 2}, {4, 4, 2, 2, 6}},
           {"A,10\nB,20\nAll,30\n", "w:3", {10, 20}, {10, 20, 30}},
           {"2\n5\n7\n14\n", "w:4", {2, 5, 7}, {2, 5, 7, 14}},
           {"28\n1\n2\n3\n4\n5\n6\n7\n",
            "w:1",
            {1, 2, 3, 4, 5, 6, 7},
            {28, 1, 2, 3, 4, 5, 6, 7}}}) {
    expect_told(file, "-k 1", 1,
                io::concat(line, ": this row may be the total of others; give --totals"));
    expect_weights(file, "--totals skip", items);
    expect_weights(file, "--totals keep", all);
  }
  expect_weights("A,total,1\nB,total,2\nC,total,3\n", "", {1, 2, 3});
  expect_weights("the,90\nof,50\ntotal,8\nsum,2\n", "", {90, 50, 8, 2});
  for (const char* name : {"Sumatra", "Consumer goods", "Totalizer", "Sum\u00e9"}) {
    expect_weights(io::concat("A,1\nB,2\n", name, ",3\n"), "", {1, 2, 3});
  }
}

TEST_F(SampleCommand, ATotalIsKnownByItsCell) {
  const std::string firms = "company,revenue\nTotalEnergies,200\nShell,380\nBP,240\nEni,130\n";
  expect_weights(firms, "", {200, 380, 240, 130});
  for (const char* row : {"Total,950", "Total,900", "total,900", "Mean,237.5", "Subtotal A,370"}) {
    expect_told(firms + row, "-k 1", 1, "w:6: this row may be the total");
    expect_weights(firms + row, "--totals skip", {200, 380, 240, 130});
  }
  expect_weights("a,20\nb,38\nTotal,58\nDim Sum,3\nc,9\nGrand Total,70\n", "--totals skip",
                 {20, 38, 3, 9});
  expect_weights("a,2\nb,3\nTotal North,5\nc,4\nd,7\nTotal South,11\n", "--totals skip",
                 {2, 3, 4, 7});
  expect_told("A,10\nB,20\nC,30\n,60\n", "-k 1", 1, "w:4: this row may be the total");
  expect_told("World,100\nA,20\nB,38\nC,42\n", "-k 1", 1, "w:1: this row may be the total");
  expect_weights("0.1\n0.2\n0.2\n0.5\n", "", {0.1, 0.2, 0.2, 0.5});
  expect_weights("0\n0\n1\n1\n", "--header no", {0, 0, 1, 1});
}

TEST_F(SampleCommand, ALastRowThatSaysMeanAndIsTheMeanNeedsAnOption) {
  for (const char* file : {"town,size\nA,2\nB,3\nC,9\nmean,4.67\n",
                           ",town,size\n0,A,2\n1,B,3\n2,C,9\n3,average,4.67\n"}) {
    expect_told(file, "-k 1", 1, "w:5: this row may be the total");
    expect_weights(file, "--totals skip", {2, 3, 9});
    expect_weights(file, "--totals keep", {2, 3, 9, 4.67});
  }
  expect_weights("A,2\nB,3\nC,9\nAverage,5\n", "--totals skip", {2, 3, 9});
  expect_weights("the,90\nof,50\nmean,8\n", "", {90, 50, 8});
  expect_weights("the,4\nof,4\nmean,4\nis,4\n", "", {4, 4, 4, 4});
  expect_weights("A,mean,2\nB,mean,6\nC,mean,4\n", "", {2, 6, 4});
}

TEST_F(SampleCommand, ATotalIsKnownInAnyCaseAndBesideAnyColumn) {
  for (const char* row :
       {"SUM,76", "ALL,76", "Sub-total,76", "TOTAL NORTH,76", "AVERAGE,25.3", "Avg,25.3"}) {
    const std::string file = io::concat("town,pop\nA,40\nB,25\nC,11\n", row, "\nD,9\n");
    expect_told(file, "-k 1", 1, "w:5: this row may be the total");
    expect_weights(file, "--totals skip", {40, 25, 11, 9});
  }
  for (const std::string age : {"All ages", "Total"}) {
    const auto file =
        io::concat("town,age,pop\nA,", age, ",40\nB,", age, ",40\nTotal,", age, ",90\n");
    expect_told(file, "-k 1", 1, "w:4: this row may be the total");
    expect_weights(file, "--totals skip", {40, 40});
  }
  expect_told("A,40\nB,25\nTotal population,900\n", "-k 1", 1, "w:3: this row may be the total");
  expect_weights("A,4,Good\nB,8,Poor\nC,6,Average\nD,5,Average\n", "", {4, 8, 6, 5});
  expect_weights("A,4\nB,8\nAll About Eve,6\nMean Streets,6\nC,5\n", "", {4, 8, 6, 6, 5});
  std::string halving;
  Numbers halves;
  for (int i = 1; i < 14; ++i)
    halving += io::shortest(halves.emplace_back(std::ldexp(1, -i))) + '\n';
  expect_weights(halving, "", halves);
}

TEST_F(SampleCommand, PunctuationMakesNoTitleOfAHeaderOrARow) {
  for (const char* name : {"\"Population, total\"", "Q1: visits"}) {
    expect_weights(io::concat("town,", name, ",area\nA,0,1\nB,0.5,2.5\n"), "--column 2", {0, 0.5});
    expect_told(io::concat("town,", name, "\nA,pending\nB,5\nC,7\n"), "-k 1", 1, "w:2: column 2");
  }
  expect_told("Star Wars: A New Hope,$775\nAlien,104\nJaws,470\n", "-k 1", 1, "w:1: column 2 is");
  expect_told(",pop\nA,pending\nB,5\nC,7\n", "-k 1", 1, "w:2: column 2");
  expect_told(",130,12\nA,400,88\nB,210,16\n", "-k 1 --column 2", 1, "may be a header or a row");
  expect_told("Ann: $50\nBob: $30\n", "-k 1", 1, "which is not a number");
  expect_weights("the 800\n# 120\nof 31\n", "", {800, 120, 31});
  expect_weights("Report\n\"\"\nweight\n11\n18\n25\n", "", {11, 18, 25});
}

TEST_F(SampleCommand, AWeightIsNotDroppedForItsName) {
  expect_weights("word,count\ncount,5\nword,7\n", "--column count --name-column word", {5, 7});
  expect_weights("city,price_index\nA,105.5\nB,99.2\n", "", {105.5, 99.2});
  expect_told("CA,ID,NY\n390,19,200\n", "-k 1", 1, "--keep-column 2");
  expect_weights("CA,ID,NY\n390,19,200\n", "--keep-column 2", {390, 19, 200});
}

TEST_F(SampleCommand, TheDelimiterFitsAllTheFirstLines) {
  for (const char* last : {"D,10,census; 2020", "D,10,\"census; 2020; rev\"", "D | 2020 | HD,10,"})
    expect_weights(io::concat("town,pop,note\nA,50,\nB,70,\n", last), "", {50, 70, 10});
  expect_weights("title,views\nA | 2018 | x,50\nB | 2019 | y,90\n", "", {50, 90});
  expect_told("1,2,3\n4,5\n", "-k 1 --column 1", 1, "w:2: has fewer fields");
  expect_weights("n,tags\n5,1;2\n7,1;2\n", "", {5, 7});
  expect_weights("Towns, 2020\ntown;size\nA;1,5\nB;2,5\n", "", {1.5, 2.5});
}

TEST_F(SampleCommand, ARowOfTextUnderTheHeaderIsNamed) {
  for (const char* row : {"A,n.a.,n.a.", "A,tbd,unknown", "A,x,x\nD,y,z"}) {
    expect_told(io::concat("town,pop,area\n", row, "\nB,5,3\nC,9,2\n"), "-k 1 --column 2", 1,
                "w:2: column 2 (\"pop\") is ");
  }
  for (const char* header : {"town,missing,found", "town,25%,50%", "Run,2024-01-02,ok\ntown,a,b"})
    expect_weights(io::concat(header, "\nA,1,3\nB,2,4\n"), "--column 3", {3, 4});
  expect_told("A,$100,$200\nB,5,3\n", "-k 1 --column 3", 1, "may be a header or a row");
  expect_told("town,2020\nA,2000\nB,5000\n", "-k 1", 1, "may be a header or a row");
  expect_told("Country,1990,2000\nA,1990,3\nB,5,4\n", "-k 1 --column 2", 1,
              "may be a header or a row");
  expect_weights("w,name\n1,a\n2,b\n3,c\n4,d\n5,e\n6,f\n", "", {1, 2, 3, 4, 5, 6});
}

TEST_F(SampleCommand, NoLineAmongTheWeightsIsLost) {
  expect_told("w\n3\n\n5\n", "-k 1", 1, "w:3: this blank line may be a missing weight");
  expect_told("w\n\n3\n5\n", "-k 1", 1, "w:2: this blank line may be a missing weight");
  expect_weights("w\n\n3\n\n5\n", "--skip-blank-lines", {3, 5});
  for (const char* title : {"# made by eval.py", "Table 2: sizes", "Towns, by size"})
    expect_weights(io::concat(title, "\n\n3\n5\n"), "", {3, 5});
  expect_weights("Run 3,final\nweight,note\n3,\n5,n/a\n", "", {3, 5});
  expect_weights("\n3\r\r\n5\r\r\n\r\r\n", "", {3, 5});
  expect_weights("token,n\nsep=1,5\n```,7\nsep=,9\n", "", {5, 7, 9});
}

TEST_F(SampleCommand, AThousandsSeparatorIsDoubtedOnAnyLine) {
  for (const int rows : {50, 250}) {
    std::string file = "town;size\n";
    for (int row = 0; row < rows; ++row) file += "A;7\n";
    Numbers weights(rows, 7);
    weights.push_back(1200);
    expect_told(file + "big;1.200\n", "-k 1", 1, "is \"1.200\", which may have a thousands");
    expect_weights(file + "big;1.200\n", "--decimal comma", weights);
  }
}

TEST_F(SampleCommand, RunningOutOfMemorySaysWhatFor) {
  if (!starts_in_little_memory()) GTEST_SKIP() << "this build needs more than the limit to start";
  const std::string limit = "ulimit -v 100000; ";
  EXPECT_EQ(run("- -k 1 --threads 1 --name-column 1", limit + "yes A,1 | ").err,
            "ksubset: error: out of memory: cannot allocate space for the weights and names of "
            "standard input\n");
  EXPECT_EQ(
      run("- -k 900000000 --design multinomial --threads 1", limit + "seq 3 | ").err,
      "ksubset: error: out of memory: cannot allocate space for a sample of 900000000 from 3\n");
}

TEST_F(SampleCommand, AShortHeaderMayHideACommaInANumber) {
  for (const char* file :
       {"town,weight\nA,1,200\nB,3,400\n", "town,weight,\nA,1,200\nB,3,400\n",
        "town,weight\nA,1,5\nB,2,75\n", "town,weight\nA,$1,200.50\nB,$3,400.00\n",
        "weight,town\n1,200,A\n2,400,B\n"}) {
    for (const char* arguments : {"-k 1", "-k 1 --column weight"}) {
      expect_told(file, arguments, 1, "w:1: has a name too few, or a number below has a comma");
    }
  }
  expect_weights("area,weight\nA,1,200\nB,3,400\n", "--header yes", {200, 400});
  expect_weights("area\tweight\nA\t1\t200\nB\t3\t400\n", "", {200, 400});
  expect_weights("\"a\",\"weight\"\n\"1\",1,200\n\"2\",3,400\n", "", {200, 400});
  expect_weights("a,weight\n1,1,9\n2,1,8\n3,1,7\n4,1,6\n5,1,5\n", "", {9, 8, 7, 6, 5});
  expect_weights("size\n1,200\n2,400\n", "--delimiter comma --header yes", {200, 400});
}

TEST_F(SampleCommand, AnEmptyCellAloneOnItsLineIsAnError) {
  expect_told("weight\n1\n\"\"\n3\n", "-k 1", 1, "w:3: column 1 (\"weight\") is \"\"");
  expect_told("size\n\"\"\n\"\"\n3\n", "-k 1", 1, "w:2: column 1 (\"size\") is \"\"");
  expect_told("size\r\n1\r\n\"\"\r\n", "-k 1", 1, "w:3: column 1 (\"size\") is \"\"");
  expect_told("\"\"\n1\n3\n", "-k 1", 1, "w:1: column 1 is \"\"");
}

TEST_F(SampleCommand, ANumberThatMayBeAHeaderNeedsAnOption) {
  for (const auto& [file, first] : {std::pair{"town,2020\nA,1\nB,3\n", 2020.0},
                                    {",2020\nA,1\nB,3\n", 2020},
                                    {"2020\n1\n3\n", 2020},
                                    {"Results\n\"town\",0\n\"A\",1\n\"B\",3\n", 0},
                                    {"0\n1\n3\n", 0},
                                    {"town,0\nA,1\nB,3\n", 0}}) {
    expect_told(file, "-k 1", 1, "may be a header or a row; give --header yes or no");
    expect_weights(file, "--header yes", {1, 3});
    expect_weights(file, "--header no", {first, 1, 3});
  }
}

TEST_F(SampleCommand, ATitleDoesNotHideAHeaderOfNumbers) {
  const std::string file = "Towns, by size\n\ntown,2020\nA,1\nB,3\n";
  expect_told(file, "-k 1", 1,
              "w:3: \"town,2020\" may be a header or a row; give --header yes, and if a header "
              "--skip-lines");
  expect_weights(file, "--skip-lines 2 --header yes", {1, 3});
  expect_weights(file, "--skip-lines 2 --header no", {2020, 1, 3});
  expect_weights(file, "--header yes", {2020, 1, 3});
  expect_told("town,2023,2022\nA,5,6\nB,7,8\n", "-k 1 --column 2", 1, "may be a header or a row");
  expect_told("A,0,1\nB,7.5,1.5\nC,3,1\n", "-k 1 --column 2", 1, "may be a header or a row");
  expect_weights("Country,2023\nA,5\nB,7\n", "--name-column Country", {5, 7});
  expect_told("Towns, by size\ntown,2020\nA,1\nB,3\n", "-k 1", 1,
              "w:2: \"town,2020\" may be a header");
  expect_weights(",p,p\n,town,0\n0,A,1\n1,B,3\n", "", {1, 3});
  expect_weights("Towns, by size\n\nA,7.5,1\nB,2.5,3\n", "--column 3", {1, 3});
  expect_weights("Towns, by size\nA,7.5,1,\nB,2.5,3,\n", "--header no --column 3", {1, 3});
  expect_weights("town,size,area\n\nA,1,\nB,3,2.5\n", "--column size", {1, 3});
  expect_weights("town,size\nC,2020\nA,1\nB,3\n", "", {2020, 1, 3});
  expect_weights("town,size\n\nC,7\nA,1\nB,3\n", "", {7, 1, 3});
}

TEST_F(SampleCommand, HeadersOfSavetxtAndRAreNoRowsAndNameTheRightColumns) {
  expect_weights("# town,2020\nA,1\nB,3\n", "", {1, 3});
  expect_weights("Results\n\n# area,weight\n7.5,1\n2.5,3\n", "", {1, 3});
  expect_weights("# w\n0\n3\n", "", {0, 3});
  expect_weights("# town,2020\nA,1\nB,3\n", "--header yes", {1, 3});
  expect_weights("# town,2020\nA,1\nB,3\n", "--column 2020", {1, 3});
  expect_weights("\"area\",\"weight\",\n\"1\",7.5,1,\n\"2\",2.5,3,\n", "", {1, 3});
  expect_weights("area;weight\nA;7,5;1;\nB;2,5;3;\n", "", {1, 3});
  expect_weights("weight\tnote\n1\t1\t\n2\t3\tok\n", "", {1, 3});
  // A spreadsheet pads R's header, and it then looks like one that lacks its last name.
  const std::string padded = "area,weight,\nA,7.5,1\nB,2.5,3\n";
  expect_told(padded, "-k 1", 1, "--header yes to leave the last unnamed");
  expect_weights(padded, "--header yes", {7.5, 2.5});
  expect_weights("town,weight,\nA,1,ok\nB,3,\n", "", {1, 3});
}

TEST_F(SampleCommand, BadFilesAreExplained) {
  expect_told("1,10,3,0", "-k 4", 1, "only 3 of its 4 weights are positive");
  expect_told("1,10,3", "-k 4", 1, "holds only 3 weights");
  expect_told("w\n1\n-0.5\n", "-k 1", 1, "w:3: weights[1] is -0.5, but");
  expect_told("1 nan", "-k 1", 1, "weights[1] is nan");
  expect_told("1 inf", "-k 1", 1, "weights[1] is inf");
  expect_told("town,weight\nBern,\nZug,7\n", "-k 1", 1, "w:2: column 2 (\"weight\") is \"\"");
  expect_told("1\n2\nx\n4\n", "-k 1", 1, "w:3: column 1 is \"x\", which is not a number");
  expect_told("a,b\n1.5,2\n3,4\n", "-k 1", 1, "--column: \"a\", \"b\"");
  expect_told("a,b\n1.5,2\n3,4\n", "-k 1 --column c", 1, "has no column \"c\"");
  expect_told("4,5\n2,25\n", "-k 1", 1, "--decimal comma");
  expect_told("size\n1,5\n2,25\n", "-k 1", 1, "may be one number or two");
  expect_told("Towns\n\nsize\n1,5\n2,25\n", "-k 1 --column size", 1, "may be one number or two");
  expect_told("size\n1,234\n567\n", "-k 1", 1, "thousands separator");
  expect_told("a,b\n1,2\n3,4\n", "-k 1 --column a --name-column a", 1, "cannot hold both");
  for (const char* damaged : {"", "n/a", "about 4"}) {
    expect_told(io::concat("town,size\nBern,", damaged, "\nChur,5\nZug,7\n"), "-k 1", 1, "w:2: ");
  }
  expect_told("a;12\nb;4.567\n", "-k 1", 1,
              "w:2: column 2 is \"4.567\", which may have a thousands separator");
  expect_told("12\n4.500\n", "-k 1", 1,
              "w:2: column 1 is \"4.500\", which may have a thousands separator");
  expect_told("town,id\nBern,351\nZug,1711\n", "-k 1", 1, "no column of numbers besides ids");
  expect_told("", "-k 1", 1, "is empty");
}

TEST_F(SampleCommand, BadArgumentsAreExplained) {
  for (const auto& [arguments, part] : std::vector<std::pair<std::string, std::string>>{
           {"", "-k, --ratio or --share"},
           {"-k -1", "-k is \"-1\""},
           {"-k 1 --ratio 0.5", "--ratio goes with neither"},
           {"--ratio 50", "a number from 0 to 1"},
           {"-k 1 --min-k 1", "--min-k needs"},
           {"-k 1 --design best", "one of topk, first"},
           {"-k 1 --seed -1", "from 0 to 2^64 - 1"},
           {"-k 1 --epsilon nan", "--epsilon is nan"},
           {"-k 1 --row 1 --column 1", "excludes"},
           {"-k 1 -o out.npy", "writes CSV, TSV or JSON"},
       }) {
    expect_told("1 2 3", arguments, 2, part);
  }
}

}  // namespace
}  // namespace ksubset::test
