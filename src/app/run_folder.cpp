#include "app/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "math/error.hpp"
#include "ranks/ranks.hpp"

namespace dl::app {
namespace {

namespace fs = std::filesystem;

// False if it was there already. Of two processes that try at once, only one makes it.
bool make_folder(const std::string& path) {
  std::error_code error;
  const bool made = fs::create_directories(path, error);
  if (error) fail<InputError>("cannot make the folder ", path, ": ", error.message(), ". Name another with --out");
  return made;
}

std::string make_dated_folder() {
  const std::time_t time = std::time(nullptr);
  char dated[64];
  std::strftime(dated, sizeof(dated), "runs/%Y-%m-%d_%H%M%S", std::localtime(&time));
  make_folder("runs");
  std::string path = dated;
  for (int number = 2; !make_folder(path); ++number) path = dated + ("_" + std::to_string(number));
  return path;
}

}  // namespace

RunFolder::RunFolder(const std::string& out, const std::string& resume)
    : path_(resume.empty() ? out : resume), is_new_run_(resume.empty() && ranks().leads()) {
  if (!ranks().leads()) return;
  if (!is_new_run_) {
    if (!out.empty() && !is_same_file(out, resume)) fail<InputError>("--out cannot change under --resume");
    lock("--resume");
    if (has(file::checkpoint) || has(file::start)) return;
    fail<InputError>("--resume: ", path_, " has no ", file::checkpoint, ". Name the folder of a run");
  }
  if (out.empty()) path_ = make_dated_folder();
  made_folder_ = out.empty() || make_folder(out);
  lock("--out");
  for (const char* name :
       {file::checkpoint, file::start, file::model, file::metrics, file::predictions, file::report, file::comparison}) {
    if (!has(name)) continue;
    fail<InputError>("--out: ", path_, " already holds a run (", name, "). Name another folder, or use --resume");
  }
}

RunFolder::~RunFolder() {
  if (is_new_run_ && !has(file::checkpoint) && !has(file::model)) {
    remove(file::start);
    remove(file::metrics);
    if (made_folder_) rmdir(path_.c_str());  // only if it is empty
  }
  close(descriptor_);
}

// The system drops this kind of lock when its process ends, so not even kill -9 leaves a stale one.
void RunFolder::lock(const std::string& option) {
  descriptor_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) fail<InputError>(option, ": cannot open the folder ", path_, ": ", std::strerror(errno));
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail<InputError>(option, ": another process is using ", path_, ". Wait for it, or name another folder");
  }
}

bool RunFolder::has(const std::string& name) const { return access((*this / name).c_str(), F_OK) == 0; }

void RunFolder::append(const std::string& name, const std::string& text) const {
  if (std::ofstream(*this / name, std::ios::app) << text << std::flush) return;
  fail("cannot write ", *this / name, ": ", std::strerror(errno));
}

void RunFolder::remove(const std::string& name) const { unlink((*this / name).c_str()); }

std::string data_path(const std::string& path) {
  if (!path.empty()) return path;
  const fs::path home = fs::read_symlink("/proc/self/exe").parent_path();
  // In a checkout; installed; and built elsewhere but run from the checkout.
  for (const fs::path& sample : {home / "data/sample", home / "../share/daylight/sample", fs::path("data/sample")}) {
    if (fs::is_directory(sample)) return fs::proximate(sample);
  }
  fail<InputError>("the bundled sample is not in ", (home / "data/sample").string(), ". Name your data with --data");
}

std::string absolute_path(const std::string& path) { return path.empty() ? path : fs::absolute(path).string(); }

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace dl::app
