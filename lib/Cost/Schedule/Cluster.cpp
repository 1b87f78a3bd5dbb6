// The time model, and the estimates for training that rest on it.

#include "Cost/Schedule/Cluster.h"
#include "Cost/Schedule/Training.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace llvm;

namespace shardopt {

/// In the order of `kClusterNames`. Bandwidths are those that collectives reach. docs/search.md
/// gives the source of each figure.
static constexpr Cluster kClusterPresets[] = {
    {80 * 0x1p30, 312e12, 0.75, 2039e9, 8, {180e9, 1e-6}, {22.5e9, 2e-6}},
    {80 * 0x1p30, 989e12, 0.75, 3350e9, 8, {270e9, 1e-6}, {45e9, 2e-6}},
    {64 * 0x1p30, 376e12, 0.75, 1280e9, 8, {126e9, 1e-6}, {22.5e9, 2e-6}},
};

std::optional<Cluster> findClusterPreset(StringRef name) {
  for (size_t index = 0; index < std::size(kClusterNames); ++index)
    if (name.equals_insensitive(kClusterNames[index]) ||
        (!name.empty() && name.equals_insensitive(kClusterNames[index].split('-').second)))
      return kClusterPresets[index];
  return std::nullopt;
}

StringRef spellCollective(Collective kind) {
  constexpr StringLiteral kNames[] = {"all_reduce", "all_gather", "reduce_scatter",
                                      "all_to_all", "permute",    "send"};
  return kNames[static_cast<unsigned>(kind)];
}

double countSentBytes(Collective kind, int64_t members, double operandBytes) {
  auto count = static_cast<double>(members);
  switch (kind) {
  case Collective::AllReduce:
    return 2 * (count - 1) * operandBytes / count;
  case Collective::AllGather:
    return (count - 1) * operandBytes;
  case Collective::ReduceScatter:
  case Collective::AllToAll:
    return (count - 1) * operandBytes / count;
  case Collective::Permute:
  case Collective::Send:
    return operandBytes;
  }
  llvm_unreachable("every collective is handled");
}

StringRef Cluster::findMissingKey(int64_t devices) const {
  if (flops == 0)
    return "flops";
  if (devices > 1 && devicesPerHost != 1 && withinHost.bandwidth == 0)
    return "within_host";
  if (devicesPerHost != 0 && devices > devicesPerHost && betweenHosts.bandwidth == 0)
    return "between_hosts";
  return {};
}

DeviceGroup Cluster::locateGroup(ArrayRef<Cut> axes, int64_t devices) const {
  DeviceGroup group{countDevices(axes)};
  for (Cut axis : sortAxes(axes)) {
    // Unless whole blocks of the axis fill a host, the edge of some host runs through a group.
    bool fits = devicesPerHost == 0 || devices <= devicesPerHost ||
                devicesPerHost % (axis.size * axis.stride) == 0;
    group.perHost *=
        fits ? axis.size : std::clamp<int64_t>(devicesPerHost / axis.stride, 1, axis.size - 1);
  }
  return group;
}

DeviceGroup Cluster::locatePair(int64_t first, int64_t second) const {
  return {2, devicesPerHost == 0 || first / devicesPerHost == second / devicesPerHost ? 2 : 1};
}

static double getSeconds(double amount, double rate) { return rate > 0 ? amount / rate : 0; }

double Cluster::getComputeSeconds(double work, double touchedBytes) const {
  return std::max(getSeconds(work, flops * efficiency), getSeconds(touchedBytes, memoryBandwidth));
}

double Cluster::getCollectiveSeconds(Collective kind, DeviceGroup group,
                                     double operandBytes) const {
  if (group.members < 2)
    return 0;
  double sent = countSentBytes(kind, group.members, operandBytes);
  const Link &slowest = group.crossesHosts() ? betweenHosts : withinHost;
  if (kind == Collective::Permute || kind == Collective::Send)
    return slowest.latency + getSeconds(sent, slowest.bandwidth);

  auto members = static_cast<double>(group.members), local = static_cast<double>(group.perHost);
  if (kind == Collective::AllToAll) {
    double piece = operandBytes / members;
    return slowest.latency + std::max(getSeconds((local - 1) * piece, withinHost.bandwidth),
                                      getSeconds((members - local) * piece, slowest.bandwidth));
  }
  // A ring leaves each host once, so the members on a host run as many rings side by side.
  double within = local > 1 ? getSeconds(sent, withinHost.bandwidth) : 0;
  double between = group.crossesHosts() ? getSeconds(sent / local, betweenHosts.bandwidth) : 0;
  auto hosts = static_cast<double>(divideCeil(group.members, group.perHost));
  double latency = (local - 1) * withinHost.latency + (hosts - 1) * betweenHosts.latency;
  return (kind == Collective::AllReduce ? 2 : 1) * latency + std::max(within, between);
}

ModelState estimateModelState(Training training, double elements, double elementBytes,
                              int64_t replicas) {
  constexpr double kStateBytes = 4;
  auto getShare = [&](OptimizerSharding from) {
    return training.sharding >= from ? elements / static_cast<double>(replicas) : elements;
  };
  double moments = training.optimizer == Optimizer::Adam       ? 2
                   : training.optimizer == Optimizer::Momentum ? 1
                                                               : 0;
  double copies = moments + (elementBytes < kStateBytes ? 1 : 0);
  return {getShare(OptimizerSharding::Parameters) * elementBytes,
          getShare(OptimizerSharding::Gradients) * elementBytes,
          getShare(OptimizerSharding::State) * copies * std::max(elementBytes, kStateBytes)};
}

SmallVector<GradientExchange, 3> getGradientExchanges(Training training, double bytes,
                                                      int64_t replicas) {
  if (replicas < 2)
    return {};
  if (training.sharding == OptimizerSharding::None)
    return {{Collective::AllReduce, bytes}};
  GradientExchange gather{Collective::AllGather, bytes / static_cast<double>(replicas)};
  SmallVector<GradientExchange, 3> exchanges = {{Collective::ReduceScatter, bytes}, gather};
  if (training.sharding == OptimizerSharding::Parameters)
    exchanges.push_back(gather);
  return exchanges;
}

} // namespace shardopt
