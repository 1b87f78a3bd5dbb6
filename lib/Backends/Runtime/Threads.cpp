#include "Backends/Runtime/Transport.h"

#include "llvm/Support/thread.h"

#include <condition_variable>
#include <mutex>

namespace shardopt {
namespace {

constexpr unsigned kStackBytes = 16 << 20;

class ThreadTransport;

struct Network {
  std::mutex mutex;
  std::deque<ThreadTransport> devices;
};

class ThreadTransport final : public Transport {
public:
  ThreadTransport(Network &network, int64_t id) : network(network), id(id) {}

  void send(int64_t to, int64_t tag, HostTensor tensor) override {
    std::lock_guard lock(network.mutex);
    ThreadTransport &peer = network.devices[to];
    peer.mailbox.put(id, tag, std::move(tensor));
    peer.wakeIfWaitingFor(id);
  }

  Delivery receive(int64_t from, int64_t tag, HostTensor &tensor) override {
    std::unique_lock lock(network.mutex);
    while (!mailbox.take(from, tag, tensor)) {
      if (std::optional<Delivery> end = network.devices[from].end)
        return *end;
      // A device waits for one other, so a deadlock is a cycle, and the last to join it sees it.
      for (int64_t next = from; next >= 0; next = network.devices[next].awaited)
        if (next == id)
          return Delivery::Deadlock;
      awaited = from;
      woken.wait(lock, [&] { return awaited < 0; });
    }
    return Delivery::Received;
  }

  void leave(bool succeeded) {
    std::lock_guard lock(network.mutex);
    end = succeeded ? Delivery::PeerFinished : Delivery::PeerFailed;
    for (ThreadTransport &peer : network.devices)
      peer.wakeIfWaitingFor(id);
  }

private:
  void wakeIfWaitingFor(int64_t sender) {
    if (awaited != sender)
      return;
    awaited = -1;
    woken.notify_one();
  }

  Network &network;
  int64_t id;
  Mailbox mailbox;
  int64_t awaited = -1;
  std::optional<Delivery> end;
  std::condition_variable woken;
};

} // namespace

bool Mailbox::take(int64_t from, int64_t tag, HostTensor &tensor) {
  auto found = queues.find({from, tag});
  if (found == queues.end() || found->second.empty())
    return false;
  tensor = std::move(found->second.front());
  found->second.pop_front();
  return true;
}

void runThreads(int64_t numDevices, llvm::function_ref<bool(int64_t, Transport &)> body) {
  Network network;
  for (int64_t id = 0; id < numDevices; ++id)
    network.devices.emplace_back(network, id);
  std::vector<llvm::thread> threads;
  for (int64_t id = 0; id < numDevices; ++id)
    threads.emplace_back(std::optional(kStackBytes), [&, id] {
      ThreadTransport &transport = network.devices[id];
      transport.leave(body(id, transport));
    });
  for (llvm::thread &thread : threads)
    thread.join();
}

} // namespace shardopt
