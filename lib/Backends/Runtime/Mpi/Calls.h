#ifndef SHARDOPT_BACKENDS_RUNTIME_MPI_CALLS_H
#define SHARDOPT_BACKENDS_RUNTIME_MPI_CALLS_H

// All that shard-run needs of MPI. These live in a module that is loaded only for `--mpi`, so the
// tool builds and starts where MPI is missing. MPI's default is to end the job on any error.

#include <stdbool.h>
#include <stddef.h>

/// A message is a whole number of these, so that MPI's `int` counts reach past 2 GiB.
enum { kShardRunMpiUnitBytes = 256 };

struct ShardRunMpi {
  void (*start)(int *rank, int *size);
  /// Returns a request. The data must stay until `isSent` has returned true for it, once.
  void *(*startSend)(int to, const void *data, size_t bytes);
  bool (*isSent)(void *request);
  /// Whether a message from anyone has arrived.
  bool (*probe)(int *from, size_t *bytes);
  void (*receive)(int from, void *data, size_t bytes);
  void (*finish)(void);
};

#endif // SHARDOPT_BACKENDS_RUNTIME_MPI_CALLS_H
