// Ranks exchange packets on one MPI tag, so that those of one sender keep their order. A rank that
// stops, for whatever reason, tells all the others, and so nobody waits for it in vain.

#include "Backends/Runtime/Launch.h"

#include "Backends/Runtime/Mpi/Calls.h"

#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <chrono>
#include <list>
#include <thread>

using namespace llvm;
using namespace std::chrono_literals;

namespace shardopt {
namespace {

/// A packet is a header, a tensor's shape and its elements.
struct Header {
  enum Kind : int64_t { Tensor, Output, Finished, Failed, Probe };
  Kind kind;
  /// The tag, the output's number, or the site of a failure.
  int64_t number = 0;
  /// A probe follows the chain of waiting ranks, and proves a deadlock if it comes back to
  /// `origin` in the same `wait`. It stops at a rank that sent more than its sender has `seen`.
  int64_t origin = 0, wait = 0, seen = 0, hops = 0;
  int64_t scalarKind = 0, scalarBytes = 0, rank = 0;
};

class World final : public MpiWorld {
public:
  explicit World(const ShardRunMpi &mpi) : mpi(mpi) {
    mpi.start(&rank, &size);
    peers.resize(size);
  }

  int64_t getRank() const override { return rank; }
  int64_t getSize() const override { return size; }

  void send(int64_t to, int64_t tag, HostTensor tensor) override {
    if (to == rank)
      return mailbox.put(rank, tag, std::move(tensor));
    ++peers[to].sent;
    post(to, {Header::Tensor, tag}, tensor);
  }

  Delivery receive(int64_t from, int64_t tag, HostTensor &tensor) override {
    ++wait;
    auto nextProbe = std::chrono::steady_clock::now() + 1s;
    while (!mailbox.take(from, tag, tensor)) {
      if (peers[from].end)
        return *peers[from].end;
      if (isDeadlocked || from == rank)
        return Delivery::Deadlock;
      progress(from);
      if (std::chrono::steady_clock::now() > nextProbe) {
        post(from, {Header::Probe, 0, rank, wait, peers[from].received});
        nextProbe += 1s;
      }
    }
    return Delivery::Received;
  }

  DeviceReports leave(DeviceReport report) override {
    HostTensor reason;
    if (report.failure) {
      reason = HostTensor::allocate({Scalar::Unsigned, 1}, std::ssize(report.failure->reason));
      copy(report.failure->reason, reason.data);
    }
    for (auto &[number, tensors] : report.outputs)
      for (const HostTensor &tensor : tensors)
        if (rank != 0)
          post(0, {Header::Output, number}, tensor);
    for (int peer = 0; peer < size; ++peer)
      if (peer != rank)
        post(peer,
             report.failure ? Header{Header::Failed, report.failure->site}
                            : Header{Header::Finished},
             reason);
    peers[rank].end = Delivery::PeerFinished;
    peers[rank].report = std::move(report);
    while (!unsent.empty() || any_of(peers, [](const Peer &peer) { return !peer.end; }))
      progress(std::nullopt);
    mpi.finish();
    DeviceReports reports;
    for (Peer &peer : peers)
      reports.push_back(std::move(peer.report));
    return reports;
  }

private:
  void post(int64_t to, Header header, const HostTensor &tensor = {}) {
    header.scalarKind = tensor.scalar.kind;
    header.scalarBytes = tensor.scalar.bytes;
    header.rank = std::ssize(tensor.shape);
    size_t shapeBytes = tensor.shape.size_in_bytes(),
           dataBytes = tensor.data ? tensor.getNumBytes() : 0;
    std::vector<char> packet(
        alignTo(sizeof(Header) + shapeBytes + dataBytes, kShardRunMpiUnitBytes));
    char *next =
        std::copy_n(reinterpret_cast<const char *>(&header), sizeof(Header), packet.data());
    next = std::copy_n(reinterpret_cast<const char *>(tensor.shape.data()), shapeBytes, next);
    std::copy_n(tensor.data, dataBytes, next);
    void *request = mpi.startSend(to, packet.data(), packet.size());
    unsent.emplace_back(request, std::move(packet));
  }

  /// Handles at most one packet. MPI's own waits spin, which is slow where ranks share a core.
  void progress(std::optional<int64_t> awaited) {
    unsent.remove_if([&](auto &entry) { return mpi.isSent(entry.first); });
    int from = 0;
    size_t bytes = 0;
    if (!mpi.probe(&from, &bytes)) {
      constexpr int64_t kEagerPolls = 100;
      return ++idlePolls < kEagerPolls ? std::this_thread::yield()
                                       : std::this_thread::sleep_for(200us);
    }
    idlePolls = 0;
    HostTensor tensor = HostTensor::allocate({Scalar::Unsigned, 1}, bytes);
    mpi.receive(from, tensor.data, bytes);
    Header header = *reinterpret_cast<Header *>(tensor.data);
    auto *shape = reinterpret_cast<int64_t *>(tensor.data + sizeof(Header));
    tensor.scalar = {static_cast<Scalar::Kind>(header.scalarKind),
                     static_cast<unsigned>(header.scalarBytes)};
    tensor.shape.assign(shape, shape + header.rank);
    tensor.data = reinterpret_cast<char *>(shape + header.rank);

    Peer &peer = peers[from];
    switch (header.kind) {
    case Header::Tensor:
      ++peer.received;
      return mailbox.put(from, header.number, std::move(tensor));
    case Header::Output:
      return peer.report.outputs[header.number].push_back(std::move(tensor));
    case Header::Finished:
      peer.end = Delivery::PeerFinished;
      return;
    case Header::Failed:
      peer.end = Delivery::PeerFailed;
      peer.report.failure = {header.number, std::string(tensor.data, tensor.shape[0])};
      return;
    case Header::Probe:
      if (awaited && header.seen == peer.sent)
        passProbe(header, *awaited);
    }
  }

  void passProbe(Header probe, int64_t awaited) {
    probe.seen = peers[awaited].received;
    if (probe.origin == rank)
      isDeadlocked |= probe.wait == wait;
    else if (++probe.hops < size && !peers[awaited].end)
      post(awaited, probe);
  }

  struct Peer {
    int64_t sent = 0, received = 0;
    std::optional<Delivery> end;
    DeviceReport report;
  };

  const ShardRunMpi &mpi;
  int rank = 0, size = 1;
  std::vector<Peer> peers;
  Mailbox mailbox;
  std::list<std::pair<void *, std::vector<char>>> unsent;
  int64_t wait = 0, idlePolls = 0;
  bool isDeadlocked = false;
};

} // namespace

Expected<std::unique_ptr<MpiWorld>> MpiWorld::join(StringRef tool) {
  SmallString<128> path = sys::path::parent_path(sys::path::parent_path(tool));
  sys::path::append(path, "lib", "libshard-run-mpi.so");
  if (!sys::fs::exists(path))
    return createStringError("this shard-run was built without MPI: there is no " + path);
  std::string problem;
  auto library = sys::DynamicLibrary::getPermanentLibrary(path.c_str(), &problem);
  void *calls = library.isValid() ? library.getAddressOfSymbol("shardRunMpi") : nullptr;
  if (!calls)
    return createStringError("cannot load MPI: " + problem);
  return std::make_unique<World>(*static_cast<const ShardRunMpi *>(calls));
}

} // namespace shardopt
