// The default for tables and pictures: folds, members, the choice of length, and --balance.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <utility>

#include "app/first_weights.hpp"
#include "app/training.hpp"
#include "data/picture.hpp"
#include "math/random.hpp"
#include "trainer_support.hpp"

namespace dl::test {
namespace {

std::vector<double> predictions(const Workshop& shop, const std::string& model) {
  std::vector<double> values;
  for (const std::string& line : split(shop.run("predict " + shop / model + " " + shop.table).out)) {
    if (!line.starts_with("row")) values.push_back(std::stod(split(line, ',').back()));
  }
  REQUIRE(!values.empty());
  return values;
}

void check_close(const std::vector<double>& a, const std::vector<double>& b) {
  REQUIRE(a.size() == b.size());
  for (size_t i = 0; i < a.size(); ++i) CHECK(a[i] == doctest::Approx(b[i]).epsilon(1e-4));
}

}  // namespace

TEST_CASE("folds share out the rows and each class, and a class's only row is always trained on") {
  const TempFolder folder;
  const auto label = [](int row) { return row == 0 ? "lone" : row <= 16 ? "rare" : "usual"; };
  const std::string table = folder.write("t.csv", random_table(81, 1, [&](int row, double) { return label(row); }));
  const Dataset data = load_dataset({.path = table, .test_path = table});
  std::multiset<int32_t> validated;
  for (const app::Fold& fold : app::make_folds(data, 8, 0)) {
    CHECK(fold.validation.size() == 10);
    CHECK(std::ranges::count_if(fold.validation, [](int32_t row) { return row <= 16; }) == 2);
    std::set<int32_t> all(fold.training.begin(), fold.training.end());
    for (const int32_t row : fold.validation) CHECK(all.insert(row).second);
    CHECK(all.size() == 81);
    validated.insert(fold.validation.begin(), fold.validation.end());
  }
  for (int32_t row = 0; row < 81; ++row) CHECK(validated.count(row) == (row == 0 ? 0 : 1));
  CHECK(app::make_folds(data, 1, 0)[0].validation.size() == 16);
  CHECK(app::make_folds(data, 1, 0)[0].validation != app::make_folds(data, 1, 1)[0].validation);
}

TEST_CASE("folds keep groups together, and cut rows in time order into stretches") {
  Dataset data;
  data.train.features = Tensor::zeros({40, 1});
  for (int row = 0; row < 40; ++row) data.groups.push_back(row % 10);
  for (const app::Fold& fold : app::make_folds(data, 8, 0)) {
    std::set<int32_t> groups;
    for (const int32_t row : fold.validation) groups.insert(row % 10);
    CHECK(fold.validation.size() == 4 * groups.size());
    CHECK(!groups.empty());
  }
  data.groups.assign(40, 0);
  CHECK(app::make_folds(data, 8, 0).empty());

  data.groups.clear();
  data.in_time_order = true;
  CHECK(app::make_folds(data, 1, 0)[0].validation == app::RowList{32, 33, 34, 35, 36, 37, 38, 39});
  CHECK(app::make_folds(data, 2, 0)[1].validation == app::RowList{15, 16, 17, 18, 19});
}

// Each patient has a label by chance, and ten rows whose x1 tells the patient.
TEST_CASE("--split group and time order reach validation, with a test file too") {
  const Workshop shop;
  std::string patients = "patient,x1,x2,y\n", days = "date,y\n";
  for (int row = 0; row < 400; ++row) {
    const int patient = row % 40;
    patients += fmt::format("p{},{},{},{}\n", patient, patient, random_uniform(3, row),
                            random_uniform(7, patient) < 0.5 ? "a" : "b");
    days += fmt::format("{}-{:02}-01,{}\n", 2020 - row / 12, 12 - row % 12, row);
  }
  const std::string table = shop.write("patients.csv", patients), common = "--members 4 --data " + table;
  CHECK(number_in(shop.train(common + " --out " + shop / "leaks"), "validation_loss") < 0.3);
  CHECK(number_in(shop.train(common + " --split group:patient"), "validation_loss") > 0.55);
  CHECK(number_in(shop.train(common + " --split group:patient --test " + table + " --out " + shop / "both"),
                  "validation_loss") > 0.55);

  const std::string falling = shop.write("days.csv", days);
  const Dataset data = load_dataset({.path = falling, .test_path = falling});
  const std::vector<app::Fold> folds = app::make_folds(data, 1, 0);
  REQUIRE(folds[0].validation.size() == 80);
  for (const int32_t row : folds[0].validation) CHECK(data.train.row_numbers[row] <= 80);  // the latest
}

TEST_CASE("neither a running number, a few wild cells nor a later year misleads the default") {
  const Workshop shop;
  const auto accuracy = [&](const std::string& name, const std::function<std::string(int, double)>& line) {
    std::string table = "first,x,y\n";
    for (int row = 0; row < 500; ++row) table += line(row, random_uniform(3, row)) + "\n";
    const std::string path = shop.write(name + ".csv", table);
    return number_in(shop.train("--members 2 --split " + std::string(name == "years" ? "last" : "random") + " --data " +
                                path + " --out " + shop / name),
                     "test_accuracy");
  };
  CHECK(accuracy("sorted", [](int row, double x) { return fmt::format("{},{},{}", 501 + row, x, row / 250); }) < 0.65);
  CHECK(accuracy("wild", [](int row, double x) {
          return fmt::format("{},{},{:d}", random_uniform(4, row), row % 200 == 7 ? 999999 : x, x < 0.5);
        }) > 0.9);
  CHECK(accuracy("years", [](int row, double x) {
          return fmt::format("{},{},{:d}", row < 400 ? 2015 + row / 100 : 2040, x, x < 0.5);
        }) > 0.9);
}

TEST_CASE("with over a thousand classes, folds are smaller and test_predictions.csv has one probability") {
  const Workshop shop;
  const auto label = [](int row, double) { return "c" + std::to_string(row % 8192); };
  const std::string table = shop.write("many.csv", random_table(16384, 1, label));
  const std::string test = shop.write("test.csv", random_table(3, 1, label));
  CHECK(app::make_folds(load_dataset({.path = table, .test_path = test}), 4, 0)[0].validation.size() / 100 == 5);
  REQUIRE(shop.train("--steps 1 --data " + table + " --test " + test).status == 0);
  const std::vector<std::string> lines = split(shop.bytes("run/test_predictions.csv")), cells = split(lines[1], ',');
  CHECK(lines[0] == "row,actual,prediction,p");
  const std::vector<std::string> all = split(shop.run("predict " + shop / "run" + " " + test).out);
  const std::vector<std::string> titles = split(all[0], ','), own = split(all[1], ',');
  CHECK(cells.at(2) == own[1]);
  CHECK(cells.at(3) == own.at(std::ranges::find(titles, "p_" + own[1]) - titles.begin()));
}

TEST_CASE("copies of noisy rows do not fool validation") {
  const Workshop shop;
  std::string table = random_table(100, 6, [](int row, double) { return random_uniform(7, row) < 0.5 ? "a" : "b"; });
  const std::string rows = table.substr(table.find('\n') + 1);
  const ProgramRun run = shop.train("--members 4 --data " + shop.write("copies.csv", table + rows + rows + rows));
  CHECK(number_in(run, "validation_loss") > 0.6);
  CHECK(number_in(run, "test_loss") < 0.75);
  CHECK(!holds(run.err, "gives the target away"));
}

TEST_ON_ALL_DEVICES("fit() reports each validation, stops when it is told to, and gives the CPU's model") {
  const Workshop shop;
  const Dataset data = load_dataset({.path = shop.write("few.csv", small_table(40))});
  const auto probabilities = [&](app::Machine machine) {
    std::vector<double> steps;
    const auto progress = [&](const app::Training&, const auto& figures) { steps.push_back(figures.value().step); };
    app::Predictor predictor =
        app::fit(data, tiny_recipe(), machine, plain_step, {progress, [&] { return steps.size() == 3; }});
    CHECK(steps == std::vector<double>{10, 20, 30});
    CHECK(predictor.predict({Tensor::empty({0, data.encoding.features()})}).shape() == Shape{0, 2});
    return predictor.predict(data.test).values();
  };
  const std::vector<double> on_cpu = probabilities({});
  CHECK(on_cpu[0] + on_cpu[1] == doctest::Approx(1));
  CHECK(on_cpu[0] != on_cpu[2]);
  check_close(probabilities({device}), on_cpu);
  check_close(probabilities({device, Precision::f32, 1}), on_cpu);  // streamed
}

TEST_ON_CPU_AND_CUDA("by default a table gets several members, whose mean is the prediction") {
  const Workshop shop(device);
  const ProgramRun run = shop.train("--target total --drop label");
  CHECK(number_in(run, "members") == 8);
  CHECK(number_in(run, "test_r2") > 0.95);
  CHECK(number_in(run, "kept_step") > 0);
  CHECK(split(shop.bytes("run/metrics.csv"))[0] == "epoch,step,train_loss,validation_loss,validation_rmse");

  const TensorFile all = load_safetensors(shop / "run/model.safetensors");
  std::vector<double> mean(120), last;
  for (int member = 0; member < 8; ++member) {
    TensorFile one = all;
    one.metadata.erase("members");
    for (const auto& [name, tensor] : all.tensors) {
      if (name.starts_with("members." + std::to_string(member))) one.tensors[name.substr(10)] = tensor;
    }
    save_safetensors(shop / "one.safetensors", one);
    const std::vector<double> own = predictions(shop, "one.safetensors");
    CHECK(own != std::exchange(last, own));
    for (size_t row = 0; row < mean.size(); ++row) mean[row] += own[row] / 8;
  }
  check_close(predictions(shop, "run"), mean);
}

TEST_ON_CPU_AND_CUDA("on noise, the default is no worse than a constant guess") {
  const Workshop shop(device);
  const std::vector<RowTarget> targets = {[](int row, double) { return random_uniform(7, row) < 0.3 ? "a" : "b"; },
                                          [](int row, double) { return std::to_string(random_normal(7, row)); }};
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::string table = shop.write("noise.csv", random_table(400, 12, targets[i]));
    const ProgramRun run = shop.run("--json --members 4 --data " + table + " --out " + shop / std::to_string(i));
    CHECK(number_in(run, "test_loss") < 1.02 * number_in(run, "constant_loss"));
    CHECK(holds(run.err, "The model is not clearly better than a constant guess"));
  }
}

TEST_CASE("a member's first weights favour the column that matters, by its own training rows alone") {
  const TempFolder folder;
  const std::vector<RowTarget> targets = {[](int, double x) { return x < 0.5 ? "a" : "b"; },
                                          [](int, double x) { return std::to_string(x); }};
  for (const RowTarget& target : targets) {
    Dataset data = load_dataset({.path = folder.write("t.csv", random_table(400, 6, target)), .holds_out = false});
    const app::Fold fold = app::make_folds(data, 1, 0)[0];
    const auto first_weights = [&] {
      const Sequential member = app::build_member(app::choose_architecture({}, data.encoding), {}, 0, 0);
      app::start_by_relevance(member, data, app::tensor_of(fold.training), 0);
      return member.weights().at("embed.weight");
    };
    const Tensor weights = first_weights();
    const std::vector<double> sizes = mean(weights * weights, 0).values();
    const std::vector<int64_t> starts = data.encoding.feature_starts();
    for (size_t column = 1; column < 6; ++column) {
      CHECK(sizes[starts[column]] < sizes[0] / 5);
      CHECK(sizes[starts[column]] > sizes[0] / 100);
    }
    for (const int32_t row : fold.validation)
      slice(data.train.features, 0, row, row + 1).copy_from(ones({1, starts.back()}));
    CHECK(first_weights().values() == weights.values());
  }
}

TEST_CASE("the default finds two columns that matter only together, beside one that matters alone") {
  const Workshop shop;
  std::string text = "a,b,c,d,e,f,y\n";
  for (int row = 0; row < 1500; ++row) {
    std::vector<double> x;
    for (int column = 0; column < 6; ++column) x.push_back(random_normal(column, row));
    text += fmt::format("{},{}\n", fmt::join(x, ","), x[0] + x[1] * x[2]);
  }
  const std::string table = shop.write("t.csv", text);
  const ProgramRun run = shop.run("--json --members 1 --data " + table + " --out " + shop / "run");
  CHECK(number_in(run, "test_rmse") < 0.4);  // column a alone leaves 1
}

TEST_CASE("a run that overfits stops early, and keeps the weights from before") {
  const Workshop shop;
  const auto label = [](int row, double x) { return x + 0.2 * random_normal(7, row) < 0.5 ? "a" : "b"; };
  const std::string table = shop.write("t.csv", random_table(400, 12, label));
  const ProgramRun run = shop.run("--json --members 4 --data " + table + " --out " + shop / "run");
  CHECK(number_in(run, "steps") < 1000);
  CHECK(2 * number_in(run, "kept_step") < number_in(run, "steps"));
  CHECK(number_in(run, "test_loss") < 0.75 * number_in(run, "constant_loss"));
}

TEST_CASE("neither the test rows nor the number of cores changes the members") {
  const Workshop shop;
  const auto model = [&](const std::string& out, const std::string& options) {
    REQUIRE(shop.train("--members 3 --out " + shop / out + " " + options).status == 0);
    return predictions(shop, out);
  };
  const std::string other = shop.write("other.csv", "a,b,colour,total,label\n9,9,red,1,low\n0,0,pink,7,high\n");
  CHECK(model("one", "--test " + shop.table) == model("two", "--threads 2 --test " + other));
  check_refused(shop.train("--threads 2 --lr 1e300"), 1, {"step", "--lr"});
}

TEST_CASE("a given length is obeyed, on all rows, by one member or by as many as are asked for") {
  const Workshop shop;
  const ProgramRun one = shop.train("--epochs 3 --out " + shop / "one"), three = shop.train("--epochs 3 --members 3");
  for (const ProgramRun& run : {one, three}) CHECK(number_in(run, "steps") == 3 * 96 / 16);
  CHECK(number_in(one, "members") == 1);
  CHECK(number_in(three, "parameters") == 3 * number_in(one, "parameters"));
  CHECK(split(shop.bytes("run/metrics.csv"))[0] == "epoch,step,train_loss,train_accuracy,test_loss,test_accuracy");

  const auto again = [&](const std::string& model, const std::string& options) {
    return shop.train("--init " + shop / model + " --out " + shop / (model + "2") + " " + options);
  };
  check_refused(again("run", "--members 2"), 2, {"--members 2", "3"});
  CHECK(number_in(again("run", "--steps 0"), "members") == 3);
  CHECK(predictions(shop, "run2") == predictions(shop, "run"));
  const ProgramRun grown = again("one", "--members 2");
  CHECK(number_in(grown, "members") == 2);
  CHECK(number_in(grown, "kept_step") > 0);
}

TEST_CASE("the options that are given overrule the default for tables") {
  const Workshop shop;
  REQUIRE(shop.train("--members 1 --lr 0.002 --dropout 0 --batch 50").status == 0);
  const TensorFile saved = load_safetensors(shop / "run/checkpoint.safetensors");
  for (const auto& [name, value] : Metadata{
           {"--lr", "0.002"}, {"--dropout", "0"}, {"--batch", "50"}, {"--width", "16"}, {"--weight-decay", "0.1"}}) {
    CHECK(saved.metadata.at(name) == value);
  }
  CHECK(load_safetensors(shop / "run/model.safetensors").tensors.size() == 10);  // as PyTorch's model has
}

TEST_CASE("a table that has no rows to spare trains for a fixed length, and says so") {
  const Workshop shop;
  const ProgramRun run = shop.train("--data " + shop.write("few.csv", small_table(12)));
  CHECK(number_in(run, "steps") == 400);
  CHECK(holds(run.err, "too few rows or groups"));
  CHECK(holds(run.err, "too few test rows"));
}

TEST_CASE("a folder of pictures gets one member, and chooses its length") {
  const Workshop shop;
  for (int i = 0; i < 40; ++i) {
    shop.write((i % 2 == 0 ? "pictures/dark/" : "pictures/light/") + std::to_string(i) + ".png",
               png_bytes({{4, 4, 1}, std::vector<uint8_t>(16, i % 2 * 150 + i)}));
  }
  const ProgramRun run = shop.train("--data " + shop / "pictures");
  CHECK(number_in(run, "members") == 1);
  CHECK(number_in(run, "kept_step") > 0);
  CHECK(number_in(run, "test_accuracy") == 1);
}

// The rare class has a chance of 0.3 where x0 > 0.8, and else none: so it is never the likelier one.
TEST_ON_CPU_AND_CUDA("--balance finds a rare class, and is not applied twice") {
  Workshop shop(device);
  const auto label = [](int row, double x) { return x > 0.8 && random_uniform(7, row) < 0.3 ? "rare" : "usual"; };
  shop.table = shop.write("rare.csv", random_table(1500, 1, label));
  const ProgramRun plain = shop.train("--members 2 --out " + shop / "plain"),
                   balanced = shop.train("--members 2 --balance");
  CHECK(number_in(plain, "test_balanced_accuracy") < 0.65);
  CHECK(holds(plain.err, "warning: Mostly missed: 'rare'"));
  CHECK(holds(plain.err, "try --balance"));
  CHECK(number_in(balanced, "test_balanced_accuracy") > 0.85);
  CHECK(holds(balanced.err, "clearly better than a constant guess: balanced accuracy"));
  CHECK(!holds(balanced.err, "warning"));
  CHECK(holds(shop.bytes("run/report.html"), " --balance "));

  const std::string again = "--balance --steps 0 --init " + shop / "run" + " --out " + shop / "again";
  REQUIRE(shop.train(again).status == 0);
  check_close(predictions(shop, "again"), predictions(shop, "run"));

  TensorFile damaged = load_safetensors(shop / "run/model.safetensors");
  damaged.metadata.at("balance") = "-1";
  save_safetensors(shop / "run/model.safetensors", damaged);
  check_refused(shop.train(again + "2"), 2, {"damaged", "balance"});
  check_refused(Workshop().train("--balance --target total"), 2, {"--balance", "--task classify"});
}

}  // namespace dl::test
