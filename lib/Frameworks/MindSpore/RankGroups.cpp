// Which groups of ranks MindSpore will form on Ascend servers of eight devices.

#include "Frameworks/MindSpore/Target.h"

namespace shardopt::ms {

static constexpr int64_t kServerDevices = 8;

/// A server is two rings of four, in which devices of equal position are linked too.
static bool areLinked(unsigned deviceBits) {
  unsigned low = deviceBits & 0xF, high = deviceBits >> 4;
  switch (llvm::popcount(deviceBits)) {
  case 1:
  case kServerDevices:
    return true;
  case 2:
  case 4:
    return low == 0 || high == 0 || low == high;
  default:
    return false;
  }
}

static bool isFeasible(llvm::ArrayRef<int64_t> ranks) {
  unsigned first = 0;
  while (!ranks.empty()) {
    int64_t server = ranks.front() / kServerDevices;
    unsigned bits = 0;
    for (; !ranks.empty() && ranks.front() / kServerDevices == server; ranks = ranks.drop_front())
      bits |= 1U << ranks.front() % kServerDevices;
    if (first != 0 && bits != first)
      return false;
    first = bits;
  }
  return areLinked(first);
}

std::vector<int64_t> findUnlinkedGroup(llvm::ArrayRef<Cut> digits, const Devices &devices) {
  int64_t stageDevices = devices.getStageDevices(), stages = devices.pipelineAxis.size;
  // Groups are shifts of one another, and only the shift modulo the server's size matters.
  unsigned seen = 0;
  std::vector<int64_t> ranks(countDevices(digits));
  auto size = static_cast<int64_t>(ranks.size());
  for (int64_t stage = 0; stage < std::min(stages, kServerDevices); ++stage) {
    for (int64_t leader = 0; leader < stageDevices; ++leader) {
      unsigned shift = 1U << (stage * stageDevices + leader) % kServerDevices;
      if ((seen & shift) || indexInGroup(digits, leader) != 0)
        continue;
      seen |= shift;
      for (int64_t index = 0; index < size; ++index)
        ranks[index] = stage * stageDevices + deviceInGroup(digits, leader, index);
      if (!isFeasible(ranks))
        return ranks;
    }
  }
  return {};
}

} // namespace shardopt::ms
