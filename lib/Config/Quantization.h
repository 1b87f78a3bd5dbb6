#ifndef SHARDOPT_CONFIG_QUANTIZATION_H
#define SHARDOPT_CONFIG_QUANTIZATION_H

// A block of a quantized weight shares its scale, or one packed word, so it stays on one device.

#include "Config/Document.h"
#include "Config/Weights.h"

namespace shardopt::config {

void readQuantization(Document &document, const Document::Section &sizes);

/// The error for the first block that is cut, if `counts` says into how many parts each dimension
/// of `weight` is split.
std::optional<Message> findCutBlock(const Config &config, const Weight &weight,
                                    llvm::ArrayRef<int64_t> counts);

/// Logs the blocks that the plan cuts.
void checkQuantizedPlan(const Config &config, const Plan &plan, MessageLog &log);

} // namespace shardopt::config

#endif // SHARDOPT_CONFIG_QUANTIZATION_H
