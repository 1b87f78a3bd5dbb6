#ifndef SHARDOPT_BACKENDS_RUNTIME_MPIWORLD_H
#define SHARDOPT_BACKENDS_RUNTIME_MPIWORLD_H

#include "Backends/Runtime/Launch.h"

namespace shardopt {

/// This process as one rank of an MPI job.
class MpiWorld : public Transport {
public:
  /// Loads the MPI module from beside the program `tool`, and joins the job.
  static llvm::Expected<std::unique_ptr<MpiWorld>> join(llvm::StringRef tool);

  virtual int64_t getRank() const = 0;
  virtual int64_t getSize() const = 0;

  /// Every rank must call this once, also if it could not run, and then nothing else. It waits for
  /// the others, and gives rank 0 everyone's report.
  virtual DeviceReports leave(DeviceReport report) = 0;
};

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_MPIWORLD_H
