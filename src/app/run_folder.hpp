// The folder that a run writes to. No other process can use it while this object lives.
#pragma once

#include <string>

namespace dl::app {

// A run's files. Until its first checkpoint, `start` holds its options, so that it can be resumed from any moment.
namespace file {
constexpr const char *model = "model.safetensors", *checkpoint = "checkpoint.safetensors", *start = "start.safetensors",
                     *metrics = "metrics.csv", *predictions = "test_predictions.csv", *report = "report.html",
                     *comparison = "compare.csv";
}

class RunFolder {
 public:
  // With `resume`, that folder. Otherwise `out`, which must hold no run, or else a new folder under runs/.
  // Under mpirun that is rank 0's job. The others may only read, and only the folder to resume.
  RunFolder(const std::string& out, const std::string& resume);
  ~RunFolder();  // a new run that saved nothing leaves nothing, so its --out can be tried again
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  bool has(const std::string& name) const;
  void append(const std::string& name, const std::string& text) const;
  void remove(const std::string& name) const;

 private:
  void lock(const std::string& option);

  std::string path_;
  bool is_new_run_, made_folder_ = false;
  int descriptor_ = -1;
};

// The path as given, or for an empty one the bundled sample, which is found from the place of the program.
std::string data_path(const std::string& path);

std::string absolute_path(const std::string& path);  // an empty one stays empty
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace dl::app
