#ifndef SHARDOPT_MODELS_MODEL_H
#define SHARDOPT_MODELS_MODEL_H

// A model by its sizes, in no framework's terms.

#include "llvm/ADT/StringRef.h"

#include <vector>

namespace shardopt::models {

/// Quantized weights are stored in blocks, which no split may cut.
struct Quantization {
  std::string method;
  /// The inputs and the outputs in one block.
  int64_t inputs = 1, outputs = 1;
  /// Parts of the names of the weights that are not quantized.
  std::vector<std::string> exempt;
};

/// What a weight does. The graph finds its weights by this.
enum class Part : uint8_t {
  Embedding,
  Positions,
  TopQuery,
  FinalNorm,
  Head,
  AttentionNorm,
  Query,
  Key,
  Value,
  Qkv,
  QueryNorm,
  KeyNorm,
  Output,
  QueryDown,
  QueryDownNorm,
  QueryUp,
  KvDown,
  KvDownNorm,
  KvUp,
  FfnNorm,
  Gate,
  Up,
  GateUp,
  Down,
  Router,
  ExpertGate,
  ExpertUp,
  ExpertGateUp,
  ExpertDown,
};

/// How the code that builds a model names and stores its weights.
struct WeightStyle {
  /// What the names in a layer start with, before its number.
  llvm::StringRef layers;
  /// The ends of the names of an embedding table, and of a norm's two vectors.
  llvm::StringRef table = ".weight", scale = ".weight", shift = ".bias";
  /// Stored as [in, out], not as [out, in]. Such experts are stacked along their inputs.
  std::vector<Part> transposed = {};
  /// A fused weight has each KV head beside its queries, and not all the queries first.
  bool groupsQkv = true;
  /// If the last layer stands apart, with a table of queries, what its names start with.
  llvm::StringRef topLayer = {};
  /// By `Part`.
  std::vector<llvm::StringRef> names = {};
};

/// A decoder-only transformer.
struct Model {
  /// `LlamaConfig`, `qwen3`.
  std::string type;
  /// Without sizes, only the degrees can be checked.
  bool hasSizes = false;
  bool isKnown = false;
  WeightStyle style;
  /// Why the weights' names or inner order may differ from a checkpoint's; empty if they do not.
  std::string doubt;

  int64_t layers = 0, hidden = 0, heads = 0, kvHeads = 0, headSize = 0, ffn = 0, vocabulary = 0;
  int64_t sequence = 0;
  /// The rows of a learned position table.
  int64_t positions = 0;
  bool isGated = true, isTied = false, fusesQkv = false, fusesGate = false;
  bool hasQkvBias = false, hasOutputBias = false, hasFfnBias = false, hasNormBias = false;
  bool normalisesQk = false, hasDropout = false;
  /// With more ranks than KV heads, each rank holds all of them.
  bool repeatsKvHeads = false;
  /// The heads need not divide the hidden size.
  bool hasFreeHeadSize = false;

  int64_t experts = 0, chosenExperts = 0, expertFfn = 0, sharedExperts = 0, sharedFfn = 0;
  /// The router may first choose some groups of experts.
  int64_t expertGroups = 0, chosenGroups = 0;
  bool hasRouterBias = false, routesBySigmoid = true;
  /// The first layers, which have no experts.
  int64_t denseLayers = 0;
  /// Experts are dealt out over the tensor-parallel ranks too, and are not split themselves.
  bool keepsExpertsWhole = false;
  /// Experts have a gate even if the other feed-forward blocks have none.
  bool gatesExperts = false;

  /// For latent attention. The rotary part of a head comes on top of `headSize`.
  int64_t queryRank = 0, kvRank = 0, rotarySize = 0, valueSize = 0;

  Quantization quantization;

  /// As MLIR spells them.
  llvm::StringRef parameterType = "f32", computeType = "bf16";

  bool hasExperts(int64_t layer) const { return experts > 1 && layer >= denseLayers; }
};

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_MODEL_H
