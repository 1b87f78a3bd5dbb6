#ifndef SHARDOPT_BACKENDS_RUNTIME_TRANSPORT_H
#define SHARDOPT_BACKENDS_RUNTIME_TRANSPORT_H

// How devices exchange tensors. Collectives are built on these two calls alone, so threads and MPI
// combine values in the same order and give the same bits.

#include "Backends/Runtime/HostTensor.h"

#include <deque>
#include <map>

namespace shardopt {

/// What became of a wait for a tensor.
enum class Delivery : uint8_t { Received, PeerFinished, PeerFailed, Deadlock };

/// One device's end of the network.
class Transport {
public:
  virtual ~Transport() = default;

  /// Never waits for the receiver. `tensor` must own its elements, which must not change again.
  virtual void send(int64_t to, int64_t tag, HostTensor tensor) = 0;
  /// Returns as soon as the tensor arrives, or is known never to arrive.
  virtual Delivery receive(int64_t from, int64_t tag, HostTensor &tensor) = 0;
};

/// Tensors that have arrived and wait to be received, in order for each sender and tag.
class Mailbox {
public:
  void put(int64_t from, int64_t tag, HostTensor tensor) {
    queues[{from, tag}].push_back(std::move(tensor));
  }
  bool take(int64_t from, int64_t tag, HostTensor &tensor);

private:
  std::map<std::pair<int64_t, int64_t>, std::deque<HostTensor>> queues;
};

/// The most devices that run as threads of one process.
inline constexpr int64_t kMaxThreads = 1024;

/// Calls `body` for each device on a thread of its own. It returns false if the device failed.
void runThreads(int64_t numDevices, llvm::function_ref<bool(int64_t, Transport &)> body);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_TRANSPORT_H
