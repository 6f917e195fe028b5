// Replay: a step is written down once as a CUDA graph, and from then on costs the host one call.
#pragma once

#include <functional>
#include <memory>

#include "tensor/storage.hpp"

namespace dl {

// Wraps a step. On a CPU the result just calls it. On a GPU it runs the step's C++ once for each batch shape and
// replays the kernels after that, so the step's own variables and branches are frozen, and it may not move values
// between the host and the device.
std::function<void()> replayed(std::function<void()> step);
inline bool may_replay = true;  // if not, it just calls the step on a GPU too: that is day 13's "eager"

// The rest is for code that keeps state on the host, such as Batches. Outside a replayed step it notes nothing.
namespace capture {

int64_t current();  // the tick() at which it began; 0 outside one

void replay_only_if(std::function<bool()> condition);   // when it is false, the step is captured anew
void on_replay(std::function<void()> effect);           // what the step did to host state, to be done again
void before_launch(std::function<void()> preparation);  // each time, the first too; or else at once

void note_work(Device device);  // before anything is run on a device
void note_use(const std::shared_ptr<Storage>& storage);
void forbid(const char* what);  // throws inside a replayed step
std::shared_ptr<Pool> pool(Device device);

}  // namespace capture
}  // namespace dl
