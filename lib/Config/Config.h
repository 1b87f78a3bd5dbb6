#ifndef SHARDOPT_CONFIG_CONFIG_H
#define SHARDOPT_CONFIG_CONFIG_H

// A MindFormers training config or a Hugging Face config.json; see docs/configs.md.

#include "Diagnostics/MessageLog.h"

#include "llvm/ADT/StringMap.h"

#include <optional>

namespace shardopt::config {

/// Whose code builds the model, which decides the names of its weights and the rules it obeys.
enum class Family : uint8_t {
  /// MindFormers' own models, and those since `use_legacy: False`.
  Llama,
  Gpt2,
  PanGu,
  Mcore,
  HuggingFace,
  HuggingFaceGpt2,
};

/// Quantized weights are stored in blocks, which no split may cut.
struct Quantization {
  std::string method;
  /// The inputs and the outputs in one block.
  int64_t inputs = 1, outputs = 1;
  /// Parts of the names of the weights that are not quantized.
  std::vector<std::string> exempt;
};

/// A decoder-only transformer.
struct Model {
  Family family = Family::Llama;
  /// `LlamaConfig`, `qwen3`.
  std::string type;
  /// Without sizes, only the degrees can be checked.
  bool hasSizes = false;
  bool isKnown = false;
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

  int64_t experts = 0, chosenExperts = 0, expertFfn = 0, sharedFfn = 0;
  /// The first layers, which have no experts.
  int64_t denseLayers = 0;
  /// Experts are dealt out over the tensor-parallel ranks too, and are not split themselves.
  bool keepsExpertsWhole = false;

  /// For latent attention. The rotary part of a head comes on top of `headSize`.
  int64_t queryRank = 0, kvRank = 0, rotarySize = 0, valueSize = 0;

  Quantization quantization;

  /// As MLIR spells them.
  llvm::StringRef parameterType = "f32", computeType = "bf16";

  bool hasExperts(int64_t layer) const { return experts > 1 && layer >= denseLayers; }
  bool isHuggingFace() const { return family >= Family::HuggingFace; }
};

/// Nested lists of whole numbers. A single number has rank 0 and is `rows[0][0]`.
struct Table {
  unsigned rank = 0;
  std::vector<std::vector<int64_t>> rows = {{0}};
  /// Selective recomputation may name ops instead: in every layer, or each with a table.
  std::vector<std::string> patterns = {};
  std::vector<Table> byPattern = {};

  /// Broadcasts as NumPy does, and is 0 outside the table.
  int64_t get(size_t row, size_t column) const;
  std::string str() const;
  /// As recomputation is spelled, where none is `False`.
  std::string spellLayers() const { return *this == Table() ? "False" : str(); }
  bool operator==(const Table &other) const;
};

/// In a table of layers to recompute, what `True` stands for.
inline constexpr int64_t kEveryLayer = int64_t{1} << 30;

/// How the model is spread over devices: all that a fix or a search may change.
struct Degrees {
  int64_t data = 1, tensor = 1, pipeline = 1, context = 1, expert = 1;
  /// The part of `context` that splits heads, under `hybrid_cp`.
  int64_t ulysses = 1;
  /// Sequences in one micro-batch of one data-parallel rank.
  int64_t batch = 1;
  int64_t microBatches = 1, accumulationSteps = 1, batchInterleave = 1;
  /// Chunks of layers for each stage, which count only if `interleaves`.
  int64_t chunks = 1;
  bool interleaves = false;
  /// Empty if the config names none.
  std::string scheduler;
  int64_t sequenceChunks = 1;
  Table offset, recompute, selectRecompute, selectCommRecompute, exclude, commExclude;
  /// `pipeline_stage` in `model_config`, which confines the layers to some stages.
  struct StageMap {
    int64_t first = 0, count = 0;
  };
  std::optional<StageMap> stageMap;
  /// With swapping, the tables of recomputation name layers and not stages.
  bool swaps = false;
  bool splitsSequence = false, keepsEmbeddingWhole = true, shardsOptimizer = false;
  bool usesFlashAttention = false;
  /// MindFormers needs these keys written out at times, even with their default values.
  bool statesInterleave = false, statesChunks = false, statesFlashAttention = false;
  /// The first count of each row of `dataset_strategy`, or 0 if every rank reads the full batch.
  int64_t datasetSplit = 0;

  int64_t countDevices() const { return data * tensor * pipeline * context; }
  int64_t getChunks() const { return interleaves && pipeline > 1 ? chunks : 1; }
  StageMap getLayerStages() const {
    return stageMap && stageMap->first + stageMap->count <= pipeline ? *stageMap
                                                                     : StageMap{0, pipeline};
  }
  /// Forward passes in one step.
  int64_t countPasses() const { return pipeline > 1 ? microBatches : accumulationSteps; }
  int64_t getGlobalBatch() const { return batch * batchInterleave * data * countPasses(); }
};

inline constexpr std::pair<llvm::StringLiteral, Table Degrees::*> kRecomputeTables[] = {
    {"recompute", &Degrees::recompute},
    {"select_recompute", &Degrees::selectRecompute},
    {"select_comm_recompute", &Degrees::selectCommRecompute},
    {"select_recompute_exclude", &Degrees::exclude},
    {"select_comm_recompute_exclude", &Degrees::commExclude}};

/// Where a setting is given, or the place where it would go.
struct Source {
  /// As this file spells it.
  std::string key;
  SourcePosition position;
  bool isGiven = false;
};

struct Config {
  enum class Mode : uint8_t { SemiAuto, Auto, DataParallel, StandAlone };
  enum class Task : uint8_t { Train, Evaluate, Predict };

  /// `setting` is the first of the names that the reader knows it by.
  Source find(llvm::StringRef setting) const;
  /// "num_heads (64)".
  std::string spell(llvm::StringRef setting, int64_t value) const;

  std::string file;
  /// Of a Hugging Face config, which has more about the model than is read here.
  std::string text;
  Model model;
  Degrees degrees;
  llvm::StringMap<Source> sources;

  Mode mode = Mode::SemiAuto;
  Task task = Task::Train;
  bool usesParallel = true;
  /// Of what keeps MindFormers 1.8 from starting. That is no error in a config of an older release,
  /// or in one that only describes a checkpoint.
  Severity refusal = Severity::Error;
  /// The file is a Hugging Face config.json, so a MindFormers config can only point to it.
  bool isBare = false;
  /// Layers go to stages by a formula that gives the last stage the rest, not by a list.
  bool hasOldStages = false;
  /// Layers beyond the model's own that the stages hold, for multi-token prediction.
  int64_t extraStagedLayers = 0;
  std::string contextAlgorithm;
  int64_t fineGrainInterleave = 1;
  /// The settings that are on and need flash attention, and those that `seq_split_num` excludes.
  std::vector<llvm::StringRef> flashUsers, wholeSequenceUsers;
  /// What the dispatcher asks of `expert_parallel`.
  int64_t leastExpertDegree = 1;
  /// `expert_model_parallel` and `tp_x * tp_y * tp_z`, or 0. Each must match `model_parallel`.
  int64_t expertTensor = 0, tensorGrid = 0;
  /// Of `dataset_strategy`: the rank of each row. Then the length of `input_columns`.
  std::vector<size_t> datasetRanks;
  size_t datasetColumns = 0;
  bool shardsEmbeddingState = false;
  /// In KiB, and in ranks (0 for all of them).
  int64_t optimizerThreshold = 64, optimizerGroup = 0;
  /// `max_device_memory` in bytes, or 0.
  double deviceMemory = 0;
  /// Known keys whose effect neither the graph nor the estimates have.
  std::vector<std::string> unmodelled;

  /// The ranks over which attention splits heads besides the tensor-parallel ones.
  int64_t getHeadContext(const Degrees &chosen) const;
  bool splitsVocabulary(const Degrees &chosen) const;
};

/// Whether `text` is a config of either kind, well-formed or not.
bool isConfig(llvm::StringRef text);

/// Returns nothing after logging an error.
std::optional<Config> parseConfig(llvm::StringRef text, llvm::StringRef file, MessageLog &log,
                                  Severity refusal = Severity::Error);

} // namespace shardopt::config

#endif // SHARDOPT_CONFIG_CONFIG_H
