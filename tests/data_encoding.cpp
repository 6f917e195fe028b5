// An encoding is fitted once and then only applied; and the rows that are held out tell the truth.
#include <fmt/format.h>

#include <numeric>
#include <set>

#include "data/table/encoder.hpp"
#include "data_support.hpp"

using namespace dl;
using namespace dl::test;

namespace {

Values features(const std::string& text, const Dataset& data, const std::string& dates = "") {
  const TempFolder folder;
  return load_inputs(folder.write("new.csv", text), data.encoding, {.dtype = DType::f64, .dates = dates})
      .features.values();
}

// The column x holds the cells in turn, beside noise and a label that alternates.
std::string table_of(const Strings& cells, int rows = 60) {
  return "x,z,label\n" + lines(rows, [&](int i) {
           return fmt::format("\"{}\",{},{}", cells[i % cells.size()], random_uniform(1, i), i % 2 == 0 ? "a" : "b");
         });
}
Values cell(const std::string& x, const Dataset& data) { return features("x,z\n\"" + x + "\",0.5\n", data); }

std::string noise(int rows, int copies = 1) {
  return "x,z,label\n" + lines(rows * copies, [&](int i) {
           return fmt::format("{},{},{}", random_normal(1, i % rows), random_normal(2, i % rows),
                              random_bits(3, i % rows) % 2);
         });
}

std::string hourly(int i) {
  return fmt::format("2024-01-{:02} {:02}:00,{},{}", 1 + i / 24, i % 24, i % 5, random_normal(1, i));
}

}  // namespace

TEST_CASE("any row has the same features alone, in any company and in any column order") {
  const std::vector<Strings> choices = {{"1,250", "0,900", "2,5", ""},
                                        {"01/02/2024", "31/01/2024", "3/4/24"},
                                        {"007", "7", "beta", "NA"},
                                        {"$1,200", "$5.50", "$-"},
                                        {"14:30", "9:05 PM", "?"}};
  const auto text = [&](const std::vector<int>& rows, int turn) {
    std::string all;
    for (const int row : rows) {  // -1 is the header
      for (int k = 0, c = turn; k < 5; ++k, c = (c + 1) % 5)
        all += row < 0 ? fmt::format("c{},", c) : '"' + choices[c][random_bits(c, row) % choices[c].size()] + "\",";
      all += row < 0 ? "y\n" : fmt::format("{}\n", row % 3);
    }
    return all;
  };
  std::vector<int> all(81);
  std::iota(all.begin(), all.end(), -1);
  Dataset data = fit(text(all, 0));
  const int64_t width = data.encoding.features();
  data.encoding = saved_and_read(data.encoding);
  for (int i = 0; i < data.train.rows(); ++i) {
    const int row = static_cast<int>(data.train.row_numbers[i] - 1), other = static_cast<int>(random_bits(9, i) % 500);
    const Values trained = data.train.features.view({width}, i * width).values();
    const Values pair = features(text({-1, other, row}, i % 5), data);
    CHECK((features(text({-1, row}, i % 4), data) == trained));
    CHECK((Values(pair.begin() + width, pair.end()) == trained));
  }
}

TEST_CASE("a table in memory goes through the same code as its file") {
  Table table{{{"x"}, {"when", {}, true}, {"kind"}, {"y"}}};
  std::string text = "x,when,kind,y\n";
  for (int i = 0; i < 50; ++i) {
    table.columns[0].numbers.push_back(i == 3 ? NAN : random_normal(1, i));
    table.columns[1].numbers.push_back(19723 + i * 7 % 30);
    table.columns[2].add(i % 3 == 0 ? "red" : "blue");
    table.columns[3].numbers.push_back(i % 2);
    text += fmt::format("{},2024-01-{},{},{}\n", table.columns[0].text_of(i), 1 + i * 7 % 30,
                        table.columns[2].text_of(i), i % 2);
  }
  const Dataset data = load_dataset({.dtype = DType::f64, .table = std::make_shared<Table>(table)});
  CHECK(fingerprint(data) == fingerprint(fit(text)));
  const Encoder encoder(data.encoding);
  CHECK((encoder.encode(table, {.dtype = DType::f64}).features.values() == features(text, data)));
  CHECK(load_dataset({.table = std::make_shared<Table>(table), .holds_out = false}).train.rows() == 50);
  table.columns[1].holds_days = false;
  CHECK_ERROR(encoder.encode(table), "row 1", "'when'", "not a date");
  table.columns[0].numbers[0] = INFINITY;
  CHECK_ERROR(encoder.encode(table), "'x'", "finite");
  table.columns[0].numbers.pop_back();
  CHECK_ERROR(encoder.encode(table), "length");
}

TEST_CASE("a large table, whose numbers are not kept as text, is read as a small one") {
  const std::string text =
      "a;b;c;y\n" + lines(400000, [](int i) {
        return fmt::format("{},{}50;{};{};{}", i % 7, i % 2, i == 399990 ? "1.200" : "12", i % 2 ? "007" : "7", i % 3);
      });
  const Dataset data = fit(text, {.categorical = {"c"}, .plain = true, .holds_out = false});
  CHECK((data.train.features.view({4}, 4 * 399990).values() == features("a;b;c\n3,05;1200;7\n", data)));
}

// Such a table gives its numbers back to the system while it is encoded.
TEST_CASE("a long table has the features and the test cells of its rows, whichever way its time runs") {
  constexpr int rows = 130000;
  const auto x = [](int64_t row) { return fmt::format("{}.5", row * 7919 % 1000 + 1); };
  for (const int step : {0, 1, -1}) {
    const std::string text =
        "x,time,b,c,d,e,f,g,h,label\n" + lines(rows, [&](int i) {
          return fmt::format("{},{},{},4,5,6,7,8,9,{}", x(i), step == 0 ? i % 9 : step * i, i, i % 2);
        });
    const Dataset data = fit(text, {.keep = {"time", "b"}});
    REQUIRE((data.in_time_order == (step != 0) && data.train.features.count() > streamed_features));
    const TempFolder folder;
    const Tensor all = load_inputs(folder.write("new.csv", text), data.encoding, {.dtype = DType::f64}).features;
    const int64_t width = all.size(1);
    int64_t wrong = 0;
    for (const Examples* set : {&data.train, &data.test}) {
      for (int64_t i = 0; i < set->rows(); ++i) {
        const int64_t row = set->row_numbers[i] - 1;
        wrong += memcmp(set->features.data<double>() + i * width, all.data<double>() + row * width, 8 * width) != 0;
        wrong += set->cells && set->cell(i, 0) != x(row);
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a cell that does not fit its column is refused by the column's name") {
  CHECK_ERROR(cell("0.28", fit(table_of({"28%", "5%"}))), "'x'", "28%");
  CHECK((cell("5", fit(table_of({"$28", "$5"}))) == cell("$5", fit(table_of({"$28", "$5"})))));
  CHECK_ERROR(features("x,z\n1,2\n", fit(noise(30).substr(10))), "missing columns '1', '2'", "no header");
  CHECK_ERROR(cell("noon", fit(table_of({"14:30", "9:00"}))), "'x'", "time");
  CHECK_ERROR(cell("soon", fit(table_of({"2024-01", "2024-02"}))), "'x'", "not a date");
  const Dataset counts = fit(table_of({"0", "5000"})), small = fit(table_of({"0.5", "3.5"}));
  CHECK_ERROR(features("x;z\n1.200;0,5\n", counts), "'x'", "thousands");
  CHECK((cell("1,200", counts) == cell("1200", counts)));
  CHECK((features("x;z\n1,250;0,5\n", small) == cell("1.25", small)));
}

TEST_CASE("a category or a class is its text") {
  for (const Strings& codes :
       {Strings{"1600000000000000001", "1600000000000000002"}, {"3.1", "3.10"}, {"007", "7"}, {"50", "5E1"}}) {
    const Dataset data = fit(table_of(codes), {.categorical = {"x"}});
    CHECK(data.encoding.columns[0].categories == codes);
    CHECK((cell(codes[0], data) != cell(codes[1], data)));
    CHECK((cell("7.0", data) == cell("", data)));
    CHECK(fit(table_of(codes), {.target = "x", .task = Task::classify}).encoding.classes == codes);
  }
  CHECK(fit(table_of({"1600000000000000001", "1600000000000000002"})).encoding.columns[0].categories.size() == 2);
  const Dataset numbers = fit(table_of({"1", "2"}), {.categorical = {"x"}}),
                accents = fit(table_of({"caf\u00e9", "tea"}));
  CHECK((cell("1.0", numbers) == cell("1", numbers)));
  CHECK((cell("cafe\u0301", accents) == cell("caf\u00e9", accents)));
  CHECK(fit(table_of({"EU", "NA", "AS"}), {.target = "x"}).encoding.classes == Strings{"AS", "EU", "NA"});
  CHECK(
      fit("x,class\n" + lines(260, [](int i) { return fmt::format("{}.5,{}", i, i % 26); })).encoding.classes.size() ==
      26);
  const TempFolder folder;
  CHECK_ERROR(fit(table_of({"1", "2"}), {.test_path = folder.write("test.csv", "x,z,label\n1,0,a.\n")}),
              "no test label", "'a.'", "'a', 'b'");
}

TEST_CASE("months, times, open counts, accountants' dashes and short years are read") {
  for (const Strings& same : {Strings{"2024-01", "2024-03", "2024-01-01"},
                              {"31.01.24", "01.03.24", "2024-01-31"},
                              {"14:30", "09:00", "2:30 PM"},
                              {"3+", "1", "3"},
                              {"$-", "$4.50", "$0"},
                              {" -  ", " 3,968.11 ", "0"},
                              {"-", "4.5", ""}}) {
    CAPTURE(same[0]);
    const Dataset data = fit(table_of({same[0], same[1]}));
    CHECK(data.encoding.columns[0].kind != Column::Kind::text);
    CHECK((cell(same[0], data) == cell(same[2], data)));
    CHECK((cell(same[0], data) != cell(same[1], data)));
  }
  const std::string months = table_of({"1/1/2000", "2/1/2000", "3/1/2000"});
  CHECK_ERROR(fit(months), "--dates");
  const std::string short_months =
      lines(36, [](int i) { return fmt::format("{}-{:02},{}.5", 1 + i / 12, 1 + i % 12, i); });
  CHECK_ERROR(fit("month,y\n" + short_months), "'month'", "if '1-01' is a date", "YYYY-MM");
  CHECK_ERROR(fit(months, {.dates = "ymd"}), "--dates", "ymd");
  const Dataset american = fit(months, {.dates = "mdy"}), births = fit(table_of({"3/15/1940", "3/15/1995"}));
  CHECK((cell("2/1/2000", american) == cell("2000-02-01", american)));
  CHECK((features("x,z\n1/2/2000,0.5\n", american, "dmy") == cell("2000-02-01", american)));
  CHECK((cell("3/15/50", births) == cell("3/15/1950", births)));
  CHECK(has_note(fit(table_of({"3/15/40", "3/15/70", "3/15/98"})).train, "from 1920 to 2019"));

  CHECK(fit("x\ty\n\"big\" one\ta\n\"small\ta\n\"tiny\"\tb\n", {.holds_out = false}).encoding.columns[0].categories ==
        Strings{"\"big\" one", "\"small", "tiny"});
  CHECK(fit("x,y\n5,a\n7,\xe0\xe1", {.text_encoding = "windows-1255", .holds_out = false}).encoding.classes[1] ==
        "\u05d0\u05d1");
}

TEST_CASE("predict's rows stay aligned with the file's") {
  const Dataset one = fit(noise(30), {.drop = {"z"}, .plain = true}), two = fit(noise(30), {.plain = true});
  CHECK((features("x\n1\n\n2\n", one) == features("x\n1\nNA\n2\n", one)));
  const Values rows = features("x,z\n1,2\n,\nx,z\n1,2\nTotal,4\n", two);
  REQUIRE(rows.size() == 10);
  CHECK((rows[2] == 0 && std::isnan(rows[4]) && rows[6] == rows[0] && std::isnan(rows[8])));
  const TempFolder folder;
  CHECK(!has_note(load_inputs(folder.write("total.csv", "x,z\n1,2\nTotal,4\n"), two.encoding), "missing"));
  int64_t pieces = 0, next = 1;
  stream_inputs(folder.write("long.csv", noise(100000)), two.encoding, {}, [&](const Examples& some) {
    CHECK(some.row_numbers[0] == next);
    next += some.rows(), ++pieces;
  });
  CHECK((next == 100001 && pieces > 1));
}

TEST_CASE("numbers are scaled by their quartiles, clipped, and given ramps") {
  const Dataset data = fit(table_of({"0", "10", "20", "30", "40", ""}), {.ramps = 2, .holds_out = false});
  CHECK(data.encoding.columns[0].edges == Values{0, 20, 40});
  const Values x = cell("30", data),
               expected = {0.5 / std::sqrt(1 + 0.25 / 9), (1 - 0.7) * std::sqrt(2), (0.5 - 0.3) * std::sqrt(2), 0};
  for (size_t i = 0; i < expected.size(); ++i) CHECK(x[i] == doctest::Approx(expected[i]));
  CHECK(cell("", data)[3] == 1);
  CHECK((cell("1e300", data) == cell("50", data)));
  const Dataset sentinel = fit(noise(400) + "999999,0.1,1\n999999,0.2,1\n999999,0.3,0\n", {.holds_out = false});
  CHECK(sentinel.encoding.columns[0].high < 5);
  CHECK(has_note(sentinel.train, "3 cells far out of the training range, fed as if near its end, in 'x' (3)"));
}

TEST_CASE("rare categories are pooled, and running numbers are left out") {
  const std::string text = "customer,surname,label\n" + lines(600, [](int i) {
                             return fmt::format("{},s{},{}", 1001 + i + i / 9, i < 100 ? 0 : i / 3, i / 300);
                           });
  const Dataset data = fit(text);
  CHECK(has_note(data.train, "left out 'customer'"));
  CHECK(data.encoding.features() == 2);
  CHECK(features("surname\ns0\ns77\nnew\n", data) == Values{1, 0, 0, 1, 0, 1});
  CHECK(fit(text, {.keep = {"surname"}}).encoding.features() > 100);
}

TEST_CASE("equal rows and named groups stay on one side of the split") {
  const auto shared = [](const Dataset& data, int period) {
    std::set<int64_t> trained;
    for (const int64_t row : data.train.row_numbers) trained.insert(row % period);
    return std::ranges::count_if(data.test.row_numbers, [&](int64_t row) { return trained.contains(row % period); });
  };
  const Dataset copies = fit(noise(100, 4));
  CHECK((shared(copies, 100) == 0 && copies.test.rows() == 80));
  CHECK(std::ranges::count(copies.groups, 0) == 4);
  Strings patients;
  for (int i = 0; i < 15; ++i) patients.push_back(fmt::format("p{}", i));
  const Dataset grouped = fit(table_of(patients), {.split = "group:x"});
  CHECK((shared(grouped, 15) == 0 && grouped.test.rows() == 12));
  CHECK(shared(fit(table_of(patients, 150), {.drop = {"z"}}), 15) == 30);  // few possible inputs are no copies
  CHECK(shared(fit(noise(100, 6)), 100) == 0);  // 100 × 100 possible inputs, against 10 × 10 below
  const auto in_grid = [](int i) { return fmt::format("{},{},{}", i % 10, i % 100 / 10, random_bits(3, i) % 2); };
  CHECK(shared(fit("x,z,label\n" + lines(600, in_grid)), 100) > 100);
  CHECK_ERROR(fit(noise(9), {.split = "group:who"}), "--split", "'who'");
  CHECK_ERROR(fit(noise(9), {.split = "first"}), "--split", "'first'");
  const TempFolder folder;
  CHECK(has_note(fit(noise(30), {.test_path = folder.write("test.csv", noise(40))}).test, "30 of the 40 test rows"));
}

TEST_CASE("a table in time order is tested on its latest rows, and has the hour and the weekday") {
  const std::string text = "when,z,y\n" + lines(500, hourly);
  const Dataset data = fit(text), falling = fit("when,z,y\n" + lines(500, [](int i) { return hourly(499 - i); }));
  CHECK((data.in_time_order && data.test.row_numbers[0] == 401 && has_note(data.train, "time order")));
  CHECK(data.test.cell(0, 0) == "2024-01-17 16:00");
  CHECK((falling.train.features.values() == data.train.features.values()));
  const Values row = features("when,z\n2024-01-03 05:30,1\n", data);
  const int64_t hours = 1 + data.encoding.columns[0].ramps();
  CHECK((row[hours + 5] == 1 && row[hours + 24 + 2] == 1));  // a Wednesday
  CHECK(!fit(text, {.split = "random"}).in_time_order);
  CHECK(fit(noise(50), {.split = "last"}).test.row_numbers[0] == 41);
}

TEST_CASE("under a saved encoding, no row that was trained on is tested, and nothing changes its meaning") {
  const Dataset first = fit(noise(200));
  for (const int rows : {200, 201, 400}) {
    const Dataset again = fit(noise(rows), {.seed = 7, .encoding = first.encoding});
    CHECK(again.test.rows() >= 39);
    for (const int64_t row : again.test.row_numbers) CHECK(std::ranges::count(first.train.row_numbers, row) == 0);
    CHECK(fingerprint(fit(noise(rows), {.seed = 7, .encoding = again.encoding, .resumes = true})) ==
          fingerprint(again));
  }
  CHECK_ERROR(fit(noise(50), {.encoding = fit(noise(50), {.holds_out = false}).encoding}), "every row", "--test");
  CHECK_ERROR(fit(noise(200) + "1,1,fox\n", {.encoding = first.encoding}), "no class 'fox'");
  CHECK_ERROR(fit(noise(200), {.drop = {"z"}, .encoding = first.encoding}), "--drop", "'z'");
  CHECK_ERROR(fit(noise(200), {.task = Task::regress, .encoding = first.encoding}), "--task");
  const Dataset regression = fit(table_of({"red", "blue"}), {.target = "z"});
  const Encoding tuned = fit(table_of({"red"}, 90), {.encoding = regression.encoding}).encoding;
  CHECK((tuned.target_mean == regression.encoding.target_mean && tuned.features() == regression.encoding.features()));
}

TEST_CASE("data that a saved encoding cannot take, or that leaves nothing to fit, is refused") {
  const Encoding table = fit(noise(50)).encoding, pictures = load_dataset({"data/sample"}).encoding;
  CHECK_ERROR(fit(noise(50), {.encoding = pictures}), "trained on pictures");
  CHECK_ERROR(load_dataset({.path = "data/sample", .encoding = table}), "trained on a table");
  CHECK_ERROR(fit(noise(50), {.categorical = {"x"}, .encoding = table}), "--categorical", "'x'");
  CHECK_ERROR(fit(noise(50), {.target = "z", .encoding = table}), "--target", "'z'");
  const std::string renamed = replaced(noise(50), "label", "outcome");
  CHECK_ERROR(fit(renamed, {.encoding = table}), "'label' is missing");
  CHECK(fit(renamed, {.target = "outcome", .encoding = table}).encoding.target == "outcome");
  CHECK_ERROR(cell("1/31/2024", fit(table_of({"31/1/2024", "1/2/2024"}))), "'x'", "--dates");

  CHECK_ERROR(fit("x,y\n1.5,a\n2.5,a\n3.5,b\n", {.split = "last"}), "one class", "--split random");
  CHECK_ERROR(fit("x,y\n,a\n,b\nred,a\n", {.split = "last"}), "training rows are empty");
  CHECK_ERROR(fit(noise(20001), {.keep = {"x"}, .categorical = {"x"}, .holds_out = false}), "'x'", "limit is 20000");
  CHECK(has_note(fit(table_of({"red", "\uff52ed"})).train, "look alike"));
  TensorFile file;
  add_encoding(table, file);
  file.metadata["encoding"] = replaced(file.metadata["encoding"], "\"target_std\":1.0", "\"target_std\":0");
  CHECK_ERROR(read_encoding(file, "model"), "model", "damaged");
}

TEST_CASE("a year later than any in training is named, and fed as if it were just past them") {
  const Dataset data = fit(table_of({"2015", "2016", "2017", "2018", "2019"}));
  CHECK((cell("2030", data) == cell("2020", data)));
  const Table later{{{"x", {2030, 2019}}, {"z", {0.5, 0.5}}}};
  CHECK(has_note(Encoder(data.encoding).encode(later), "'x' (1)"));
}
