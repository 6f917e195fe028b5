#include "tensor/replay.hpp"

#include <algorithm>
#include <set>
#include <vector>

namespace dl {
namespace {

struct Recording {
  int64_t number = 0;
  bool used_cpu = false;
  std::shared_ptr<Pool> pool;                // made when the step first touches a GPU
  std::set<std::shared_ptr<Storage>> older;  // memory from before the step that its kernels point to
  std::vector<std::function<bool()>> conditions;
  std::vector<std::function<void()>> preparations, effects;
  std::function<void()> graph;

  void launch() const {
    for (const auto& storage : older) storage->data();  // in case it is deferred
    for (const auto& preparation : preparations) preparation();
    graph();
  }
};

thread_local Recording* active = nullptr;

// Capturing did no work, so the graph runs at once. It also does if the step threw: then all is as after a plain call.
void finish(Recording& recording) {
  finish_deferred();
  active = nullptr;
  if (!recording.pool) return;
  recording.graph = driver(recording.pool->device).end_capture();
  recording.launch();
}

Recording record_step(const std::function<void()>& step) {
  Recording recording{.number = tick()};
  active = &recording;
  try {
    step();
  } catch (...) {
    finish(recording);
    throw;
  }
  finish(recording);
  if (recording.pool && recording.used_cpu) fail("a replayed step must keep to one device, but this one used the CPU");
  return recording;
}

}  // namespace

std::function<void()> replayed(std::function<void()> step) {
  constexpr size_t most_kept = 8;
  return [step = std::move(step), recordings = std::vector<Recording>()]() mutable {
    if (active != nullptr || !may_replay) return step();  // the former: it is part of a larger replayed step
    finish_deferred();
    for (const Recording& recording : recordings) {
      if (!std::ranges::all_of(recording.conditions, [](const auto& holds) { return holds(); })) continue;
      recording.launch();
      recording.pool->replayed_at = tick();
      for (const auto& effect : recording.effects) effect();
      return;
    }
    if (recordings.size() == most_kept) recordings.erase(recordings.begin());
    Recording recording = record_step(step);
    if (recording.graph) recordings.push_back(std::move(recording));
  };
}

namespace capture {

int64_t current() { return active != nullptr && !(active->used_cpu && !active->pool) ? active->number : 0; }

void replay_only_if(std::function<bool()> condition) {
  if (current() != 0) active->conditions.push_back(std::move(condition));
}

void on_replay(std::function<void()> effect) {
  if (current() != 0) active->effects.push_back(std::move(effect));
}

void before_launch(std::function<void()> preparation) {
  current() != 0 ? active->preparations.push_back(std::move(preparation)) : preparation();
}

void note_work(Device device) {
  if (active == nullptr) return;
  if (device == Device::cpu) {
    active->used_cpu = true;
  } else if (!active->pool) {
    driver(device).begin_capture();
    active->pool = std::make_shared<Pool>(device);
  }
}

void note_use(const std::shared_ptr<Storage>& storage) {
  if (current() != 0 && (!active->pool || storage->pool() != active->pool.get())) active->older.insert(storage);
}

void forbid(const char* what) {
  if (active != nullptr) fail("cannot ", what, " inside a replayed step: the host takes no part in a replay");
}

std::shared_ptr<Pool> pool(Device device) {
  if (active == nullptr || device == Device::cpu) return nullptr;
  note_work(device);
  return active->pool;
}

}  // namespace capture
}  // namespace dl
