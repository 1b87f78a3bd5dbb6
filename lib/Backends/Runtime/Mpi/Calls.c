#include "Backends/Runtime/Mpi/Calls.h"

#include <mpi.h>
#include <stdlib.h>

static MPI_Datatype unit;

static void start(int *rank, int *size) {
  // Every call comes from one thread, though it is not the main one.
  int provided = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  MPI_Type_contiguous(kShardRunMpiUnitBytes, MPI_BYTE, &unit);
  MPI_Type_commit(&unit);
}

static void *startSend(int to, const void *data, size_t bytes) {
  MPI_Request *request = malloc(sizeof(MPI_Request));
  MPI_Isend(data, (int)(bytes / kShardRunMpiUnitBytes), unit, to, 0, MPI_COMM_WORLD, request);
  return request;
}

static bool isSent(void *request) {
  int done = 0;
  MPI_Test(request, &done, MPI_STATUS_IGNORE);
  if (done)
    free(request);
  return done;
}

static bool probe(int *from, size_t *bytes) {
  int arrived = 0, count = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, &status);
  if (!arrived)
    return false;
  MPI_Get_count(&status, unit, &count);
  *from = status.MPI_SOURCE;
  *bytes = (size_t)count * kShardRunMpiUnitBytes;
  return true;
}

static void receive(int from, void *data, size_t bytes) {
  MPI_Recv(data, (int)(bytes / kShardRunMpiUnitBytes), unit, from, 0, MPI_COMM_WORLD,
           MPI_STATUS_IGNORE);
}

static void finish(void) {
  MPI_Type_free(&unit);
  MPI_Finalize();
}

const struct ShardRunMpi shardRunMpi = {start, startSend, isSent, probe, receive, finish};
