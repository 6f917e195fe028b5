#include "ranks/ranks.hpp"

#include <cstdlib>

namespace dl {
namespace {

Ranks alone;
Ranks* current = &alone;
Ranks& (*joiner)() = nullptr;
AllReduce& (*connectors[device_count])() = {};

}  // namespace

RanksEntry::RanksEntry(Ranks& (*join)()) { joiner = join; }
RanksEntry::RanksEntry(Device device, AllReduce& (*connect)()) { connectors[static_cast<int>(device)] = connect; }

// Starting MPI takes a good part of a second, which a single process should not pay.
void join_ranks() {
  const char* count = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (count == nullptr || count == std::string("1")) return;
  if (!has_mpi()) fail<InputError>("this build cannot run under mpirun; run make MPI=1");
  current = &joiner();
}

Ranks& ranks() { return *current; }
bool has_mpi() { return joiner != nullptr; }

void Ranks::require_same(const std::string& what, const std::string& text) {
  const size_t hash = std::hash<std::string>()(text);
  size_t leaders = hash;
  broadcast(&leaders, sizeof leaders);
  if (largest(leaders != hash ? 1 : 0) != 0) fail<InputError>("the ranks do not all have the same ", what);
}

AllReduce& all_reduce(Device device) {
  ranks().require_same("--device", name_of(device));
  const auto connect = connectors[static_cast<int>(device)];
  if (connect == nullptr) fail("this build cannot sum across ranks on ", name_of(device), "; run make MPI=1");
  return connect();
}

}  // namespace dl
