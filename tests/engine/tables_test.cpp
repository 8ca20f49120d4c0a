// Tables: what their cells become, and what is refused.
#include "baton/engine/data/tables/table_file.h"
#include "support/data_files.h"

namespace baton::test {
namespace {

using ::testing::ElementsAre;

class Tables : public ::testing::Test {
 protected:
  ReadData read(const std::string& table, const std::string& keys = "", const std::string& block = "") {
    scratch.write("t.csv", table);
    return {scratch, "train: {csv: t.csv, label: y, " + keys + "}\n" + block};
  }
  std::string refusal(const std::string& table, const std::string& keys = "", const std::string& block = "") {
    return error_of([&] { read(table, keys, block); });
  }

  Scratch scratch;
};

TEST_F(Tables, NumbersAreStandardisedCategoriesSpreadAndMissingCellsCounted) {
  scratch.write("test.csv", "Y,colour,SIZE\nno,green,7\n");
  const ReadData data =
      read("size,colour,y\n1,red,yes\n5,blue,no\nNA,,yes\n", "", "test: {csv: test.csv, label: y}");
  EXPECT_THAT(values_of(data.all("input")), ElementsAre(-1, 0, 1, 1, 1, 0, 0, 0, 0));
  EXPECT_THAT(values_of(data.all("label")), ElementsAre(1, 0, 1));
  EXPECT_THAT(data.field("label").encoding.names, ElementsAre("no", "yes"));
  EXPECT_THAT(values_of(data.all("input", kTest)), ElementsAre(2, 0, 0));
  EXPECT_THAT(data.warnings, AllOf(HasSubstr("1 cell(s) of 'size' are missing, first in row 4"),
                                   HasSubstr("1 cell(s) of 'colour' are of a category not trained on")));
}

TEST_F(Tables, TheStatisticsLeaveTheValidationRowsOut) {
  std::string table = "x,y\n";
  for (int row = 0; row < 20; ++row) table += fmt::format("{},{}\n", row * row, row);
  const ReadData data = read(table, "", "validation: 0.25");
  ASSERT_EQ(data.block[kValidation].samples(), 5);
  double sum = 0;
  for (const double row : values_of(data.all("label"))) sum += row * row;
  EXPECT_NEAR(data.field("input").encoding.columns[0].mean, sum / 15, 1e-9);
}

TEST_F(Tables, ColumnsAreChosenDroppedOrDeclaredCategories) {
  const std::string table = "id,a,b,y\nk,1,10,3\nl,3,20,8\n";
  EXPECT_THAT(values_of(read(table, "id: id, drop: b").all("input")), ElementsAre(-1, 1));
  EXPECT_THAT(values_of(read(table, "columns: [b, A], categories: [b]").all("input")),
              ElementsAre(1, 0, -1, 0, 1, 1));
  EXPECT_THAT(values_of(read(table, "columns: a").all("label")), ElementsAre(3, 8));
  EXPECT_THAT(values_of(read(table, "columns: a, categories: y").all("label")), ElementsAre(0, 1));
  EXPECT_THAT(refusal(table, "drop: c"), HasSubstr("has no column 'c'"));
}

TEST_F(Tables, WordsThatLookLikeNumbersOrLikeEachOtherAreWarnedOf) {
  EXPECT_THAT(read("x,y\n$1,1\n$2,2\n").warnings, HasSubstr("'x' is taken as 2 categories"));
  EXPECT_THAT(read("x,y\n1,Yes\n2,yes\n").warnings, HasSubstr("both 'Yes' and 'yes'"));
  EXPECT_EQ(read("x,y\n$1,1\n$2,2\n", "categories: x").warnings, "");
  EXPECT_THAT(read("x,y\n1,high\n2,low\n", "categories: {y: [low, high]}").field("label").encoding.names,
              ElementsAre("low", "high"));
}

TEST_F(Tables, TheRestOfTheFileSaysWhatAMarkMeans) {
  const auto labels = [&](const std::string& table, const std::string& keys = "") {
    return values_of(read(table, keys).all("label"));
  };
  EXPECT_THAT(labels("x;y\n0,5;1,250\n"), ElementsAre(1.25));
  EXPECT_THAT(labels("x;y\n0,5;1.250\n"), ElementsAre(1250));
  EXPECT_THAT(labels("x,y\n0.5,\"1,250\"\n"), ElementsAre(1250));
  EXPECT_THAT(labels("x,y\n1,1.250\n2,50%\n"), ElementsAre(1.25, 0.5));
  EXPECT_THAT(labels("x\ty\n1\t1,250\n", "decimal: comma"), ElementsAre(1.25));
  EXPECT_THAT(refusal("x\ty\n1\t7\n2\t1,234\n"),
              HasSubstr("t.csv, row 3: '1,234' in 'y' may mean 1234 or 1.234"));
  scratch.write("test.csv", "x;y\n1;1,250\n");
  EXPECT_THAT(refusal("x,y\n0.5,1.5\n", "", "test: {csv: test.csv, label: y}"),
              HasSubstr("may mean 1250 or 1.25"));
  EXPECT_THAT(refusal("x;y\n0,5;1\n0,25;2\n0.5;3\n"),
              HasSubstr("row 4: 'x' is a column of numbers, but holds '0.5', with the other"));
}

TEST_F(Tables, ABadRowIsNamedOrElseSkippedAndCounted) {
  const std::string start = "x,y\n1,a\n\n\"2\n\",b\n";
  for (const auto& [row, why] : std::map<std::string, std::string>{
           {"3", "it has 1 cells, but the header has 2"},
           {"3,a,4", "it has 3 cells"},
           {"many,a", "'x' is a column of numbers, but holds 'many'"},
           {"1e60,a", "'x' is a column of numbers, but holds '1e60', which is too large"},
           {"3,", "its label, 'y', is missing"}}) {
    EXPECT_THAT(refusal(start + row), HasSubstr("t.csv, row 6: " + why));
    const ReadData data = read(start + row, "", "bad_samples: skip");
    EXPECT_THAT(values_of(data.all("input")), ElementsAre(-1, 1));
    EXPECT_EQ(data.block[kTraining].skipped, 1);
    EXPECT_THAT(data.warnings, AllOf(HasSubstr("skipped 1 bad sample"), HasSubstr(why)));
  }
  EXPECT_THAT(refusal(start + ",a", "missing: refuse"), HasSubstr("row 6: 'x' is missing"));
  scratch.write("test.csv", "x,y\n1,a\n1,c\n");
  EXPECT_THAT(refusal(start, "", "test: {csv: test.csv, label: y}"),
              HasSubstr("test.csv, row 3: the class 'c' is none of those trained on"));
}

TEST_F(Tables, WhatIsNoTableIsRefusedWithItsCause) {
  EXPECT_THAT(refusal(""), HasSubstr("it is empty"));
  EXPECT_THAT(refusal("1,2\n3,4\n"), HasSubstr("has no header"));
  EXPECT_THAT(refusal("x,y\n1,\"a\n2,b\n"), HasSubstr("row 2 opens a quote that is never closed"));
  EXPECT_THAT(refusal("PK\3\4rest"), HasSubstr("it is a workbook"));
  EXPECT_THAT(refusal("x,x,y\n1,2,3\n"), HasSubstr("2 columns called 'x'"));
  EXPECT_THAT(refusal(",x,y\n0,2,3\n"), HasSubstr("drop: [column 1]"));
  EXPECT_THAT(refusal("x,y\n1,\xC3\xA9\xC3\xA9\n2,\xE9\n"), HasSubstr("line 3 is not valid UTF-8"));
}

TEST(TextCells, AreNoFormulas) {
  EXPECT_EQ(text_cell("=1+1"), "'=1+1");
  EXPECT_EQ(text_cell(" @cmd"), "' @cmd");
  EXPECT_EQ(text_cell("-a,\"b\""), "\"'-a,\"\"b\"\"\"");
  EXPECT_EQ(text_cell("-1.5"), "-1.5");
}

}  // namespace

}  // namespace baton::test
