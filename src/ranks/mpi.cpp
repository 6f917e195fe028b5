// Ranks on Open MPI, which also adds up their gradients when those are in the host's memory. Only MPI=1 builds this.
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <vector>

#include "ranks/ranks.hpp"
#include "simulator/host.hpp"

namespace dl {
namespace {

int setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::max(1, std::atoi(value)) : 1;
}

// Ranks on one machine have no reason to listen to the network. Each of these gives way to the user's own setting.
void keep_to_this_machine() {
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self,vader", 0);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
}

// No call's result is checked, since MPI ends all the ranks when one fails.
class MpiRanks : public Ranks {
 public:
  MpiRanks() {
    const int neighbours = setting("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (neighbours == setting("OMPI_COMM_WORLD_SIZE")) keep_to_this_machine();
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    MPI_Comm_dup(MPI_COMM_WORLD, &failures_);
    set_threads(std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / neighbours, 1, threads()));
  }

  double largest(double value) override {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  }

  void broadcast(void* data, size_t bytes) override {
    MPI_Bcast(data, static_cast<int>(bytes), MPI_BYTE, 0, MPI_COMM_WORLD);
  }

  bool all_fail() override {
    MPI_Request request{};
    MPI_Ibarrier(failures_, &request);
    for (int milliseconds = 0; milliseconds < 2000 && all_failed_ == 0; ++milliseconds) {
      MPI_Test(&request, &all_failed_, MPI_STATUS_IGNORE);
      usleep(1000);
    }
    return all_failed_ != 0;
  }

  // Tidying up in the usual way could wait for ever on a sum that another rank will never join.
  void leave(int status) override {
    if (all_failed_ != 0) MPI_Barrier(failures_);  // until rank 0 has said why
    if (status == 0) MPI_Finalize();
    std::_Exit(status);
  }

 private:
  MPI_Comm failures_{};  // a channel of its own, since the others may be in the middle of anything
  int all_failed_ = 0;
};

template <Device device>
class MpiAllReduce : public AllReduce {
 public:
  static AllReduce& connect() {
    static MpiAllReduce only;
    return only;
  }

  void start(Buffer numbers, int64_t count) override {
    MPI_Datatype type = numbers.type == DType::f64 ? MPI_DOUBLE : numbers.type == DType::f32 ? MPI_FLOAT : MPI_INT;
    in_turn([=, this] {
      constexpr int64_t most = 1 << 30;  // MPI counts in an int
      for (int64_t first = 0; first < count; first += most) {
        MPI_Iallreduce(MPI_IN_PLACE, (numbers + first).data, static_cast<int>(std::min(most, count - first)), type,
                       MPI_SUM, MPI_COMM_WORLD, &requests_.emplace_back());
      }
      int done = 0;  // MPI moves data only during its calls
      MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
    });
  }

  void finish() override {
    in_turn([this] {
      MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
      requests_.clear();
    });
  }

 private:
  static void in_turn(const std::function<void()>& work) { device == Device::simulated ? simulate(work) : work(); }

  std::vector<MPI_Request> requests_;
};

const RanksEntry entry([]() -> Ranks& { return *new MpiRanks; });
const RanksEntry on_cpu(Device::cpu, MpiAllReduce<Device::cpu>::connect);
const RanksEntry on_simulated(Device::simulated, MpiAllReduce<Device::simulated>::connect);

}  // namespace
}  // namespace dl
