#include <fstream>
#include <map>
#include <sstream>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

using data::ColumnType;
using data::Spellings;
using data::Totals;
using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;

std::filesystem::path file_with(const std::string& text) {
  const std::filesystem::path path = scratch_folder() / "table.csv";
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

data::Table table_of(const std::string& text, const data::CsvOptions& options = {}) {
  return data::read_table(file_with(text), options);
}

/// A table whose column "x" has these cells.
data::Table column_of(const Names& cells, const data::CsvOptions& options = {.skip_rows = 0}) {
  std::string text = "x,row\n";
  for (const std::string& cell : cells) text += '"' + cell + "\",0\n";
  return table_of(text, options);
}

Integers listed(const Tensor& tensor) { return tensor.to_vector<int64_t>(); }

TEST(Tables, HoldGapsIntegersDatesAndCategories) {
  const data::Table table = table_of(
      ",ID,day,city,price,sold,,\n"
      "0,20240101,1970-01-02,Oslo,1.5,TRUE,,\n"
      "1,9007199254740993,,\"Paris, FR\",NA,false,,\n"
      "2,-9223372036854775808,1969-12-31,,3,true\n"
      "3,7,2024-02-29,Oslo,,false,,\n");
  EXPECT_EQ(table.size(), 4);
  EXPECT_EQ(table.columns(), (Names{"Unnamed: 0", "ID", "day", "city", "price", "sold"}));
  std::vector<ColumnType> types;
  for (const std::string name : {"id", "day", "city", "price", "sold"}) types.push_back(table.type(name));
  using enum ColumnType;
  EXPECT_EQ(types, (std::vector{integer, date, text, real, boolean}));
  EXPECT_FALSE(table.contains("cost"));
  EXPECT_ERROR(table.text("cost"), "table.csv", "no column \"cost\"", "\"price\"");

  EXPECT_EQ(listed(table.integers("id")), (Integers{20240101, 9007199254740993, INT64_MIN, 7}));
  EXPECT_TRUE(holds(table.missing("price"), {0, 1, 0, 1}));
  EXPECT_TRUE(holds(table.numbers({"price", "sold"}, {.fill = NAN}), {1.5, 1, NAN, 0, 3, 1, NAN, 0}));
  EXPECT_ERROR(table.numbers({"price"}), "row 3, column \"price\"", "missing", ".fill");
  EXPECT_EQ(listed(table.dates("day", {.fill = 0, .unit = std::chrono::days(1)})), (Integers{1, 0, -1, 19782}));
  EXPECT_EQ(table.text("city"), (Names{"Oslo", "Paris, FR", "", "Oslo"}));
  EXPECT_EQ(listed(table.codes("city", table.categories("city"), {.fill = -1})), (Integers{0, 1, -1, 0}));
  EXPECT_ERROR(table.codes("city", table.categories("city")), "row 4", "empty");
  EXPECT_EQ(data::read_table(file_with("a,b,c\n1,2,3\n"), {"c", "A"}).columns(), (Names{"a", "c"}));
  EXPECT_EQ(table_of("a,b\n").numbers({"b"}).shape(), (Shape{0, 1}));
}

TEST(Tables, FindTheirLayout) {
  for (const std::string text : {"a,b\nx,1.5\ny,2\n", "a;b\nx;1,5\ny;2\n", "Report, 2024\n\na;b\nx;1,5\ny;2\n",
                                 "# Exported: 2024-01-31\na\tb\nx\t1.5\ny\t2\n", "Report,\n,\na,b\nx,1.5\n,\ny,2\n,\n",
                                 "sep=;\na;b;\nx;1,5;\ny;2;\n"}) {
    const data::Table table = table_of(text);
    EXPECT_EQ(table.columns(), (Names{"a", "b"})) << text;
    EXPECT_TRUE(holds(table.numbers({"b"}), {1.5, 2})) << text;
  }
  EXPECT_EQ(table_of("a, m;b, kg\n1,5;2,5\n").columns(), (Names{"a, m", "b, kg"}));
  EXPECT_EQ(table_of("Who,,What,\na,b,c,d\n1,2,3,4\n").columns(), (Names{"a", "b", "c", "d"}));
  EXPECT_EQ(table_of("a,,c\n1,2,3\n4,5,6\n").columns(), (Names{"a", "Unnamed: 1", "c"}));
  EXPECT_TRUE(holds(table_of("a\n\n1\n\"\"\n\n").missing("a"), {1, 0, 1}));
  EXPECT_TRUE(holds(table_of("a,A\n1,2\n").numbers({"A", "a"}), {2, 1}));
}

TEST(Tables, AskWhereTheLayoutIsOpen) {
  EXPECT_ERROR(table_of("a,b;c\nx,y;z\n"), "','", "';'", ".delimiter");
  EXPECT_EQ(table_of("a,b;c\nx,y;z\n", {.delimiter = ';'}).columns(), (Names{"a,b", "c"}));
  EXPECT_ERROR(table_of("1,2\n3,4\n"), "row 1", ".names");
  EXPECT_TRUE(holds(table_of("1,5;2\n3,5;4\n", {.names = {"a", "b"}}).numbers({"a"}), {1.5, 3.5}));
  const std::string years = "Harvest,,\nland,2023,2024\nx,1,2\n";
  EXPECT_ERROR(table_of(years), "row 1", "title", ".header_row");
  EXPECT_EQ(table_of(years, {.header_row = 2}).columns(), (Names{"land", "2023", "2024"}));
  const std::string units = "a,b\n,kg\nx,1\ny,2\n";
  EXPECT_ERROR(table_of(units), "row 2", "units", ".skip_rows");
  EXPECT_EQ(table_of(units, {.skip_rows = 1}).size(), 2);
  const std::string note = "a,b\nx,1\ny,2\n\nSource: us\n";
  EXPECT_ERROR(table_of(note), "row 5", ".skip_footer");
  EXPECT_EQ(table_of(note, {.skip_footer = 1}).size(), 2);
}

TEST(Tables, KeepTheCodesOfNumbersThatAreWrittenOtherwise) {
  const data::Categories sizes = table_of("size;x\n1,5;a\n2,5;b\n00501;c\n10;d\n").categories("size");
  const Tensor codes = table_of("size,x\n2.50,a\n501,b\n1.5,c\n10.0,d\n1,e\n").codes("size", sizes, {.unknown = 9});
  EXPECT_EQ(codes.to_vector<int64_t>(),
            (std::vector<int64_t>{sizes.code("2,5").value_or(-1), sizes.code("00501").value_or(-1),
                                  sizes.code("1,5").value_or(-1), sizes.code("10").value_or(-1), 9}));
}

TEST(Tables, DoNotTakeTotalsForASample) {
  for (const std::string text :
       {"a,b,c\nx,1,5\ny,2,6\nz,4,7\nTOTAL:,7,0\n", "a,b,c\nx,1,5\ny,2,6\nSubtotal,3,11\nz,4,7\n",
        "a,b,c\nx,0.1,5\ny,0.2,6\nz,4,7\nAll,4.3,18\n", "a,b,c\nx,1,5\ny,2,6\nz,4,7\n,7,\n"}) {
    EXPECT_ERROR(table_of(text), "total", "Totals::drop") << text;
    EXPECT_EQ(table_of(text, {.totals = Totals::drop}).text("a"), (Names{"x", "y", "z"})) << text;
    EXPECT_EQ(table_of(text, {.totals = Totals::keep}).size(), 4) << text;
  }
  const std::string grouped = "region,sales\nNorth,10\nNorth,20\nNorth Total,30\nSouth,40\nSouth Total,40\n";
  for (const std::string& text : {grouped, grouped + "Grand Total,70\n"}) {
    EXPECT_ERROR(table_of(text), "row 4", "total");
    EXPECT_TRUE(holds(table_of(text, {.totals = Totals::drop}).numbers({"sales"}), {10, 20, 40}));
  }
  EXPECT_ERROR(table_of("a;b\nx;1,5\ny;2\nTotal (2024);3,5\n"), "row 4", "total");
  EXPECT_EQ(table_of("film,year\nGhost,1990\nTotal Recall,1990\nAlien,1979\n").size(), 3);
  EXPECT_EQ(table_of("a,b\nw,1\ntotal,2\ny,3\nz,6\n").size(), 4);
  EXPECT_EQ(table_of("label\n1\n-1\n1\n-1\n1\n-1\n1\n1\n").size(), 8);
}

TEST(Tables, ReadNumbersExactlyOrNameTheCause) {
  EXPECT_EQ(listed(column_of({"12.0", "1.2e3", "-0.0", "+007", "9223372036854775807.00"}).integers("x")),
            (Integers{12, 1200, 0, 7, INT64_MAX}));
  for (const std::string cell : {"1.5", "9007199254740992.5", "9223372036854775808", "1e-400", "1e999999999999"})
    EXPECT_ERROR(column_of({cell}).integers("x"), cell);
  EXPECT_ERROR(column_of({"1.23457E+15"}).integers("x"), "spreadsheet");
  for (const std::string cell : {"+-5", "--5", "-+5", "0x10", "1e", "inf", "-nan", "(5)", "5-", "$5", "5%", "1 2", "."})
    EXPECT_ERROR(column_of({"1", cell}).numbers({"x"}), "row 3", cell);

  EXPECT_ERROR(data::read_csv(file_with("x\n1e39\n"), {"x"}), "read_csv", "1e39", "f32");
  EXPECT_TRUE(holds(data::read_csv(file_with("x\n3.4028235e38\n"), {"x"}), {3.4028235e38}));
  EXPECT_ERROR(column_of({"65520"}).numbers({"x"}, {.dtype = DType::f16}), "f16");
  EXPECT_ERROR(column_of({"128"}).numbers({"x"}, {.dtype = DType::i8}), "i8");
  EXPECT_ERROR(column_of({""}).numbers({"x"}, {.fill = NAN, .dtype = DType::i32}), "fill");
  EXPECT_TRUE(holds(column_of({"?", "1"}, {.na_values = {"?"}}).numbers({"x"}, {.fill = 9}), {9, 1}));
}

TEST(Tables, NeverGuessAtThousands) {
  EXPECT_ERROR(column_of({"1,234", "5"}).numbers({"x"}), "ambiguous", ".thousands = ','", ".decimal = ','");
  EXPECT_ERROR(column_of({"1,234.5"}).numbers({"x"}), ".thousands = ','");
  EXPECT_ERROR(column_of({"1.5", "2,5"}).numbers({"x"}), "row 3", "decimal mark ','");
  EXPECT_EQ(column_of({"1,234", "$5"}).type("x"), ColumnType::real);
  EXPECT_TRUE(holds(column_of({"1,234", "0,125"}).numbers({"x"}), {1.234, 0.125}));
  EXPECT_TRUE(holds(column_of({"1.234"}).numbers({"x"}), {1.234}));
  EXPECT_TRUE(holds(table_of("x;y\n1,234;2,5\n").numbers({"x"}), {1.234}));
  EXPECT_ERROR(table_of("x;y\n1.234;2,5\n").numbers({"x"}), ".thousands = '.'");
  EXPECT_TRUE(holds(column_of({"1,234.5", "1,23,456"}, {.thousands = ','}).numbers({"x"}), {1234.5, 123456}));
  EXPECT_TRUE(holds(column_of({"1.234,5"}, {.thousands = '.'}).numbers({"x"}), {1234.5}));
  EXPECT_TRUE(holds(column_of({"1\u00A0234,5", "2 000"}, {.thousands = ' '}).numbers({"x"}), {1234.5, 2000}));
  EXPECT_ERROR(column_of({"1,5"}, {.thousands = ','}).numbers({"x"}), "1,5");
}

TEST(Tables, ReadDatesOrNameTheCause) {
  const data::DateOptions days{.unit = std::chrono::days(1)};
  EXPECT_EQ(listed(column_of({"19700201", "1970-02", "Feb 1970", "1.2.1970", "1 february 1970"}).dates("x", days)),
            Integers(5, 31));
  EXPECT_EQ(listed(column_of({"01/02/1970", "13/01/1970"}).dates("x", days)), (Integers{31, 12}));
  EXPECT_EQ(listed(column_of({"01/02/1970", "1/13/1970"}).dates("x", days)), (Integers{1, 12}));
  EXPECT_ERROR(column_of({"01/01/1970", "01/02/1970"}).dates("x"), "row 3", "ambiguous", ".day_first");
  EXPECT_EQ(listed(column_of({"01/02/1970"}).dates("x", {.day_first = true})), Integers{31 * 86400});
  EXPECT_ERROR(column_of({"13/01/1970", "01/13/1970"}).dates("x"), "row 3", "with the day first");
  for (const std::string cell : {"2023-02-29", "31/01/24", "2024-01-31 24:00", "2024-01-31x", "45322"})
    EXPECT_ERROR(column_of({cell}).dates("x"), cell);
  EXPECT_ERROR(column_of({"1970-01-01 00:00Z", "1970-01-01 00:00"}).dates("x"), "row 3", "time zone");
  const data::Table precise = column_of({"1969-12-31T23:59:59.25"});
  EXPECT_ERROR(precise.dates("x"), ".unit");
  EXPECT_EQ(listed(precise.dates("x", {.unit = std::chrono::milliseconds(1)})), Integers{-750});
  EXPECT_ERROR(column_of({"9999-12-31"}).dates("x", {.unit = std::chrono::nanoseconds(1)}), "too far");
}

TEST(Categories, KeepTheirCodesInASecondFileAndInACheckpoint) {
  const data::Categories first = column_of({"Z\u00FCrich", "10", "Oslo", "Zu\u0308rich", "9"}).categories("x");
  EXPECT_EQ(first.names(), (Names{"9", "10", "Oslo", "Z\u00FCrich"}));
  const data::Table second = column_of({"Z\u00DCRICH", "10.0", "Rome"});
  EXPECT_ERROR(second.codes("x", first), "row 4", "Rome", ".unknown");

  const std::filesystem::path path = scratch_folder() / "run.ckpt";
  save_checkpoint(path, first);
  data::Categories loaded;
  load_checkpoint(path, loaded);
  EXPECT_EQ(listed(second.codes("x", loaded, {.unknown = loaded.size()})), (Integers{3, 1, 4}));
  EXPECT_ERROR(data::Categories({"a", "b", "a"}), "same name");
  EXPECT_ERROR(column_of({"Z\xFCrich"}).categories("x"), "UTF-8");
}

TEST(Categories, AskAboutSpellings) {
  const data::Table table = column_of({"oslo", "Oslo", "Oslo.", "Oslo", "\uFF2Fslo"});
  EXPECT_ERROR(table.categories("x"), "row 3", "\"oslo\" in row 2", "Spellings::merge");
  const data::Categories merged = table.categories("x", {.spellings = Spellings::merge});
  EXPECT_EQ(merged.names(), Names{"Oslo"});
  EXPECT_EQ(listed(table.codes("x", merged)), Integers(5, 0));
  data::Categories kept;
  kept.load_state_dict(table.categories("x", {.spellings = Spellings::keep}).state_dict());
  EXPECT_EQ(listed(table.codes("x", kept)), (Integers{2, 0, 1, 0, 3}));
}

/// Rents that depend on the city and the area. An area that is missing is 90, so the model must use the gap itself.
data::Table rents(const Names& cities, int count) {
  const std::map<std::string, double> base{{"Oslo", 9}, {"Paris; 11e", 12}, {"Porto", 4}, {"", 6}};
  std::ostringstream text;
  text << "Rents;;\nCity;Area;Rent\n";
  for (int row = 0; row < count; ++row) {
    const std::string& city = cities[row % cities.size()];
    const bool has_area = row % 5 != 0;
    const int area = has_area ? 30 + row * 7 % 50 : 90;
    const auto tenths = std::lround(10 * base.at(city) + area);
    text << '"' << city << "\";" << (has_area ? std::to_string(area) : "NA") << ';' << tenths / 10 << ',' << tenths % 10
         << "\r\n";
  }
  return table_of(text.str());
}

TEST(Tables, WithGapsAndCategoriesTrain) {
  const data::Table training = rents({"Oslo", "Paris; 11e", "", "Porto"}, 120);
  const data::Categories cities = training.categories("city");
  const auto samples = [&](const data::Table& table) {
    const Tensor gaps = table.missing("area").to(DType::f32).unsqueeze(1);
    const Tensor features = cat({(table.numbers({"area"}, {.fill = 55}) - 55) / 15, gaps}, 1);
    return data::tensors(table.codes("city", cities, {.fill = cities.size()}), features, table.numbers({"rent"}));
  };
  manual_seed(0);
  nn::Embedding embed(cities.size() + 1, 1);
  nn::Linear linear(2, 1);
  optim::Adam adam({embed.weight, linear.weight, linear.bias}, {.lr = optim::cosine(0.5, 400)});
  data::Loader loader(samples(training), {.batch_size = 30, .shuffle = true});
  while (loader.epoch() < 100) {
    for (const auto& [city, features, rent] : loader)
      adam.step(backward(mse_loss(embed(city) + linear(features), rent)));
  }

  // This file has fewer cities, in another order.
  data::Loader test(samples(rents({"Porto", "", "Paris; 11e"}, 15)), {.batch_size = 15});
  const auto [city, features, rent] = *test.begin();
  EXPECT_TRUE(near(embed(city) + linear(features), rent, 1e-3));
}

}  // namespace
}  // namespace spool::testing
