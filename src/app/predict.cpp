// The commands that use a saved model: eval and predict.
#include <utility>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/run_folder.hpp"
#include "app/summary.hpp"
#include "data/write.hpp"

namespace dl::app {
namespace {

// A saved model on its device, and the data to run it on.
struct SavedModel {
  SavedModel(const Options& options, const std::function<std::vector<Examples>(const Encoding&)>& load) {
    ModelFile file;
    machine = start_machine(options, [&] {
      file = read_model_file(options.model);
      if (file.text("block").empty()) {
        fail<InputError>(file.path,
                         " does not describe its model and data. If it comes from PyTorch, convert it with: ",
                         "train_mlp --init FILE --block KIND --data PATH --steps 0");
      }
      encoding = read_encoding(file, file.path);
      architecture = choose_architecture({}, encoding, &file);
      inputs = load(encoding);
    });
    model = build_model(architecture, machine);
    load_weights(model, file);
    std::set<std::string> said;  // a thousand pictures need not say the same thing each
    for (const Examples& examples : inputs) {
      for (const std::string& note : examples.notes) {
        if (said.insert(note).second) say(note);
      }
    }
  }

  Machine machine;
  Encoding encoding;
  Architecture architecture{};
  Sequential model;
  std::vector<Examples> inputs;
};

InputOptions input_options(const Options& o) { return {o.data.text_encoding, o.id, o.data.dtype}; }

}  // namespace

void eval(const Options& options) {
  SavedModel saved(options, [&](const Encoding& encoding) {
    if (encoding.is_table() && options.data.path.empty()) fail<InputError>("eval needs a table: name it with --data");
    return std::vector{load_labelled(data_path(options.data.path), encoding, input_options(options))};
  });
  Evaluator evaluator(saved.inputs[0], saved.encoding, saved.architecture, saved.machine);
  print_scores(options, saved.machine, saved.encoding, evaluator.score(saved.model));
}

void predict(const Options& options) {
  // Every input is read before any output, so a bad one cannot leave half a table behind.
  SavedModel saved(options, [&](const Encoding& encoding) {
    std::vector<Examples> inputs;
    for (const std::string& path : options.inputs)
      inputs.push_back(load_inputs(path, encoding, input_options(options)));
    return inputs;
  });
  std::string first_title = options.id.empty() ? saved.inputs[0].origin_title() : options.id;
  if (first_title == "prediction") first_title = "id";

  std::string text = csv_cell(first_title) + "," + prediction_titles(saved.encoding) + "\n";
  const auto write = [&](const std::string& line) {
    text += line;
    if (text.size() > 1 << 16) print(std::exchange(text, ""));
  };
  int64_t failed = 0;
  for (const Examples& examples : saved.inputs) {
    if (examples.rows() == 0) continue;
    failed += Evaluator(examples, saved.encoding, saved.architecture, saved.machine).predict(saved.model, write);
  }
  print(text);
  if (failed > 0)
    say("note: no prediction for " + with_commas(failed) + " of the rows: their values overflow the model");
}

}  // namespace dl::app
