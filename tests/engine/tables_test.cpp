// Tables: what their cells become, and what is refused.
#include <cmath>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/random.h"
#include "baton/engine/data/tables/cells.h"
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

TEST_F(Tables, IdsInAnyUnicodeFormAreOneExceptInARunOfTheFirstRelease) {
  const std::string composed_id = "Ren\xC3\xA9";
  const std::string decomposed_id = "Rene\xCC\x81";
  const auto number_of = [&](const std::string& id, const Preparation& given) {
    scratch.write("t.csv", "id,x,y\n" + id + ",1,0\nb,2,1\n");
    return ReadData(scratch, "id: id\ntrain: {csv: t.csv, label: y}", given).all("id").values<int64_t>()[0];
  };
  const auto hash_of = [](const std::string& id) { return static_cast<int64_t>(Checksum().add(id).value()); };
  EXPECT_EQ(number_of(decomposed_id, {}), hash_of(composed_id));
  EXPECT_EQ(number_of(decomposed_id, {{"id", Encoding{Encoding::Kind::text}}}), hash_of(decomposed_id));
}

TEST(Cells, ADecimalOfAnyLengthHasTheNearestValue) {
  const RandomStream stream(1, "cells");
  for (int index = 0; index < 20'000; ++index) {
    const double drawn = stream.normal(index) * std::pow(10, index % 13);
    const std::string cell = fmt::format("{:.{}f}", drawn, index % 11);
    ASSERT_EQ(parse_cell(cell, '.'), std::stod(cell)) << cell;
  }
}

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

TEST_F(Tables, ARowOfDataIsNeverTakenForTheHeader) {
  const std::string table = "5.1,3.5,setosa\n4.9,3.0,setosa\n6.3,3.3,virginica\n";
  scratch.write("t.csv", table);
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {csv: t.csv, label: setosa}"); }),
              AllOf(HasSubstr("it has no header"), HasSubstr("header: [NAME, ...]")));
  EXPECT_THAT(values_of(read(table, "header: [a, b, y]").all("label")), ElementsAre(0, 0, 1));
  EXPECT_EQ(
      ReadData(scratch, "train: {csv: t.csv, header: false, label: column 3}").block[kTraining].samples(), 3);
  EXPECT_EQ(read("a,other,y\nnone,b,n\n", "header: [a, b, y]").block[kTraining].samples(), 2);
  EXPECT_EQ(read("2019,2020,y\n1,2,3\n4,5,6\n").block[kTraining].samples(), 2);
}

TEST_F(Tables, EveryUsualSeparatorIsFound) {
  for (const std::string table : {"x|y\n1|7\n3|8\n", "x  y\n1   7\n 3 8\n", "sep=:\nx:y\n1:7\n3:8\n",
                                  "\"x\",\"y\"\n\"a\",1,7\n\"b\",3,8\n"}) {
    const ReadData data = read(table);
    EXPECT_THAT(values_of(data.all("input")), ElementsAre(-1, 1)) << table;
    EXPECT_THAT(values_of(data.all("label")), ElementsAre(7, 8)) << table;
  }
  EXPECT_THAT(values_of(read("x~y\n1~7\n3~8\n", "separator: '~'").all("label")), ElementsAre(7, 8));
}

TEST_F(Tables, AFileThatIsNotUnicodeShowsHowItWasRead) {
  const std::string table = "x,y\n1,\xEA\xEE\xF2\n2,\xEF\xB8\xF1\n";
  EXPECT_THAT(read(table).warnings, AllOf(HasSubstr("êîò"), HasSubstr("encoding")));
  const ReadData data = read(table, "encoding: windows-1251");
  EXPECT_THAT(data.field("label").encoding.names, ElementsAre("кот", "пёс"));
  EXPECT_EQ(data.warnings, "");
  EXPECT_THAT(read("x,y\n1,\xC3\xA8\n2,\xC8\xAE\n", "encoding: gbk").field("label").encoding.names,
              ElementsAre("犬", "猫"));
  EXPECT_THAT(read("x,y\n1,Köln\n", "encoding: windows-1252").field("label").encoding.names,
              ElementsAre("Köln"));
  EXPECT_THAT(refusal(table, "encoding: klingon"), HasSubstr("knows no encoding 'klingon'"));
}

TEST_F(Tables, NamesAndValuesMatchInAnyUnicodeForm) {
  scratch.write("test.csv", "GRO\u0308SSE,y\ncafe\u0301,the\u0301\n");
  const ReadData data = read("größe,y\ncafé,thé\ntea,eau\n", "", "test: {csv: test.csv, label: y}");
  EXPECT_THAT(values_of(data.all("input", kTest)), ElementsAre(1, 0));
  EXPECT_THAT(values_of(data.all("label", kTest)), ElementsAre(1));
  EXPECT_EQ(data.warnings, "");
}

TEST_F(Tables, FollowingAHintKeepsEveryRow) {
  std::string amounts = "x,y\n";
  for (int row = 0; row < 30; ++row) amounts += fmt::format("\"$1,{:03}.50\",{}\n", row, row % 2);
  EXPECT_THAT(refusal(amounts), HasSubstr(R"(units: {"x": "$"})"));
  EXPECT_EQ(read(amounts, R"(units: {"x": "$"})").field("input").encoding.columns[0].mean, 1015);
  EXPECT_THAT(values_of(read("x,y\n($3),0\n-$2,0\n$4,1\n", "units: {x: $}, standardize: none").all("input")),
              ElementsAre(-3, -2, 4));

  EXPECT_THAT(refusal("x,y\n1,0\n$.10,1\n3,0\n"), HasSubstr(R"(units: {"x": "$"})"));
  EXPECT_THAT(refusal("x,y\n1,0\n2k,1\n3,0\n"), HasSubstr("write it as a plain number"));

  const std::string debts = "x,y\n1,0\n(2),1\n3,0\n";
  EXPECT_THAT(refusal(debts), HasSubstr(R"y(units: {"x": "()"})y"));
  EXPECT_THAT(values_of(read(debts, "units: {x: ()}, standardize: none").all("input")),
              ElementsAre(1, -2, 3));

  const std::string regions = "x,y\n1,NA\n2,EU\n";
  EXPECT_THAT(refusal(regions), HasSubstr(R"(classes: ["NA", ...])"));
  EXPECT_THAT(values_of(read(regions, "", "classes: [NA, EU]").all("label")), ElementsAre(0, 1));

  const std::string gaps = "x,y\n1,0\n-,1\n3,0\n";
  EXPECT_THAT(refusal(gaps), HasSubstr("missing_marks"));
  EXPECT_THAT(values_of(read(gaps, "missing_marks: ['-']").all("input")), ElementsAre(-1, 0, 1));
}

TEST_F(Tables, CodesWithDotsDoNotDecideTheDecimalMark) {
  const ReadData data = read("host,y\n192.168.100.100,1.250\n192.168.100.101,2.500\n");
  EXPECT_THAT(values_of(data.all("label")), ElementsAre(1.25, 2.5));
  EXPECT_EQ(data.field("input").encoding.columns[0].categories.size(), 2U);
}

TEST_F(Tables, ManyColumnsWithOneFaultGetOneWarning) {
  const ReadData data = read("a,b,c,d,e,y\n1,1,1,1,1,0\n,,,,,1\n");
  EXPECT_THAT(data.warnings, HasSubstr("and 2 more such"));
  EXPECT_EQ(data.warnings.find("t.csv"), data.warnings.rfind("t.csv"));
}

TEST_F(Tables, StatedStatisticsReplaceTheTablesOwn) {
  const std::string table = "a,b,y\n10,1,0\n30,3,1\n";
  EXPECT_THAT(
      values_of(read(table, "standardize: {a: {mean: 10, std: 5}, b: {mean: 0, std: 2}}").all("input")),
      ElementsAre(0, 0.5, 4, 1.5));
  EXPECT_THAT(refusal(table, "standardize: {a: {mean: 10, std: 5}}"), HasSubstr("no statistics for 'b'"));
}

TEST(TextCells, AreNoFormulas) {
  EXPECT_EQ(text_cell("=1+1"), "'=1+1");
  EXPECT_EQ(text_cell(" @cmd"), "' @cmd");
  EXPECT_EQ(text_cell("-a,\"b\""), "\"'-a,\"\"b\"\"\"");
  EXPECT_EQ(text_cell("-1.5"), "-1.5");
}

}  // namespace

}  // namespace baton::test
