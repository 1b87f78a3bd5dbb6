// Checks a whole config, and finds for each fault the smallest edit after which the rules hold.

#include "Config/Rules.h"
#include "Support/Divisors.h"
#include "Support/Wording.h"
#include "shardopt/Layout/Mesh.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <numeric>

using namespace llvm;

namespace shardopt::config {

int64_t countStagedLayers(const Config &config) {
  return config.model.layers + config.extraStagedLayers;
}

std::vector<int64_t> countChunkLayers(const Config &config, const Degrees &degrees) {
  int64_t stages = degrees.pipeline, layers = countStagedLayers(config);
  if (stages == 1)
    return {layers};
  if (config.hasOldStages) {
    // PanGu's last layer is apart from the others, and always in the last stage.
    int64_t apart = config.model.family == Family::PanGu ? 1 : 0;
    int64_t each = std::max<int64_t>((layers - apart + 1) / stages, 1);
    std::vector<int64_t> counts(stages);
    counts.back() = apart;
    for (int64_t layer = 0; layer < layers - apart; ++layer)
      ++counts[std::clamp<int64_t>((layer + degrees.offset.get(0, 0)) / each, 0, stages - 1)];
    return counts;
  }
  auto [first, used] = degrees.getLayerStages();
  int64_t left = layers;
  std::vector<int64_t> counts(stages * degrees.getChunks());
  for (int64_t row = 0; row < degrees.getChunks(); ++row)
    for (int64_t stage = 0; stage < used; ++stage) {
      int64_t &count = counts[row * stages + first + stage];
      // An offset that is broadcast can promise more layers than there are.
      count =
          std::min(layers / (used * degrees.getChunks()) + degrees.offset.get(row, stage), left);
      left -= count;
    }
  return counts;
}

Table makeOffset(ArrayRef<int64_t> counts, int64_t stages) {
  auto chunks = static_cast<int64_t>(counts.size());
  int64_t each = sum_of(counts) / chunks;
  if (all_equal(counts))
    return {};
  Table offset{chunks == stages ? 1U : 2U, {}};
  offset.rows.resize(chunks / stages);
  for (auto [chunk, count] : enumerate(counts))
    offset.rows[chunk / stages].push_back(count - each);
  return offset;
}

/// The divisor of `whole` nearest to `size` that is a multiple of `step`, or 0.
static int64_t findNearestDivisor(int64_t whole, int64_t size, int64_t step) {
  int64_t nearest = 0;
  for (int64_t divisor : listDivisors(whole))
    if (divisor % step == 0 && (!nearest || std::abs(divisor - size) <= std::abs(nearest - size)))
      nearest = divisor;
  return nearest;
}

StringSet<> checkModel(const Config &config, MessageLog &log) {
  const Model &model = config.model;
  StringSet<> blamed;
  auto report = [&](StringRef setting, StringRef other, const Twine &text, StringRef changed,
                    int64_t value) {
    blamed.insert(setting);
    Message &message = log.error("model-sizes", config.find(setting).position, text);
    if (Source source = config.find(other); source.isGiven)
      message.notes.push_back({source.position, source.key + " is set here"});
    message.fix = formatv("set {0}: {1}", config.find(changed).key, value);
  };
  if (!model.hasSizes)
    return blamed;
  int64_t tensor = config.degrees.tensor;
  bool derivesHeadSize = !model.isHuggingFace() || !config.find("head_dim").isGiven;
  if (derivesHeadSize && !model.kvRank && model.hidden % model.heads != 0) {
    std::string text = config.spell("hidden_size", model.hidden) + " is not a multiple of " +
                       config.spell("num_heads", model.heads);
    // Rotary positions take the features of a head in pairs.
    int64_t pairs = std::max<int64_t>(divideNearest(model.hidden, 2 * model.heads), 1);
    int64_t groups = config.find("n_kv_heads").isGiven ? model.kvHeads : 1;
    int64_t heads = findNearestDivisor(model.hidden / 2, model.heads, std::lcm(groups, tensor));
    if (model.hidden % 32 != 0)
      report("hidden_size", "num_heads", text, "hidden_size", 2 * pairs * model.heads);
    else if (heads)
      report("num_heads", "hidden_size", text, "num_heads", heads);
    else
      report("num_heads", "hidden_size", text, "hidden_size", 2 * pairs * model.heads);
  }
  if (model.heads % model.kvHeads != 0 && !blamed.contains("num_heads"))
    report("n_kv_heads", "num_heads",
           config.spell("num_heads", model.heads) + " is not a multiple of " +
               config.spell("n_kv_heads", model.kvHeads),
           "n_kv_heads",
           findNearestDivisor(model.heads, model.kvHeads, std::gcd(model.heads, tensor)));
  if (model.experts > 1 && model.chosenExperts > model.experts)
    report("num_experts_chosen", "expert_num",
           config.spell("num_experts_chosen", model.chosenExperts) + " is more than " +
               config.spell("expert_num", model.experts),
           "num_experts_chosen", model.experts);
  return blamed;
}

std::vector<Setting> listSettings(const Config &config, const Degrees &degrees) {
  const StringRef kChunksAlias = "virtual_pipeline_model_parallel_size";
  auto flag = [](bool value) { return value ? "True" : "False"; };
  bool isFlashDefault = degrees.usesFlashAttention == (config.model.family == Family::Mcore);
  Table dataset{2, {}};
  for (size_t rank : config.datasetRanks) {
    dataset.rows.emplace_back(std::max<size_t>(rank, 1), 1);
    dataset.rows.back().front() = degrees.datasetSplit;
  }
  std::vector<Setting> settings = {
      {"parallel_config", "data_parallel", itostr(degrees.data)},
      {"parallel_config", "model_parallel", itostr(degrees.tensor)},
      {"parallel_config", "pipeline_stage", itostr(degrees.pipeline)},
      {"parallel_config", "context_parallel", itostr(degrees.context)},
      {"parallel_config", "expert_parallel", itostr(degrees.expert)},
      {"parallel_config", "micro_batch_num", itostr(degrees.microBatches)},
      {"parallel_config", "use_seq_parallel", flag(degrees.splitsSequence)},
      {"parallel_config", "vocab_emb_dp", flag(degrees.keepsEmbeddingWhole)},
      {"parallel_config", "ulysses_degree_in_cp", itostr(degrees.ulysses)},
      {"parallel_config", "seq_split_num", itostr(degrees.sequenceChunks)},
      {"parallel", "enable_parallel_optimizer", flag(degrees.shardsOptimizer)},
      {"parallel", "dataset_strategy", dataset.str()},
      {"parallel.pipeline_config", "pipeline_interleave",
       degrees.statesInterleave || degrees.interleaves ? flag(degrees.interleaves) : ""},
      {"parallel.pipeline_config", "pipeline_scheduler", degrees.scheduler},
      {"runner_config", "batch_size", itostr(degrees.batch)},
      {"runner_config", "gradient_accumulation_steps", itostr(degrees.accumulationSteps)},
      {"", "micro_batch_interleave_num", itostr(degrees.batchInterleave)},
      {"swap_config", "swap", flag(degrees.swaps)}};
  for (auto [key, member] : kRecomputeTables)
    settings.push_back({"recompute_config", key, (degrees.*member).spellLayers()});
  // While there is a map of stages, its own offset counts.
  settings.insert(
      settings.end(),
      {{"model.model_config", "pipeline_stage", degrees.stageMap ? "" : "null"},
       {"model.model_config", "offset", degrees.stageMap ? "" : degrees.offset.str()},
       {"model.model_config",
        config.find("pp_interleave_num").key == kChunksAlias ? kChunksAlias : "pp_interleave_num",
        degrees.statesChunks || degrees.chunks > 1 ? itostr(degrees.chunks) : ""},
       {"model.model_config", "use_flash_attention",
        degrees.statesFlashAttention || !isFlashDefault ? flag(degrees.usesFlashAttention) : ""}});
  return settings;
}

static bool isError(const Fault &fault) { return fault.message.severity == Severity::Error; }

bool settle(const Config &config, Degrees &degrees, int64_t devices, const StringSet<> &excused) {
  // One repair can call for another, but not for long.
  constexpr int kRounds = 4;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<Fault> faults = findFaults(config, degrees, devices, excused);
    llvm::erase_if(faults, std::not_fn(isError));
    if (faults.empty())
      return true;
    if (any_of(faults, [](const Fault &fault) { return !fault.repair; }))
      return false;
    for (const Fault &fault : faults)
      fault.repair(degrees);
  }
  return false;
}

void forEachMesh(const Config &config, int64_t devices, function_ref<void(const Degrees &)> visit) {
  const Model &model = config.model;
  Degrees degrees = config.degrees;
  constexpr int64_t kMostContext = 64;
  for (int64_t tensor : listDivisors(std::gcd(devices, model.heads)))
    for (int64_t pipeline : listDivisors(devices / tensor))
      for (int64_t context : listDivisors(devices / tensor / pipeline)) {
        if (pipeline > (model.hasSizes ? model.layers + 2 : 1024) || context > kMostContext)
          break;
        degrees.data = devices / tensor / pipeline / context;
        std::tie(degrees.tensor, degrees.pipeline, degrees.context) = {tensor, pipeline, context};
        degrees.stageMap =
            pipeline == config.degrees.pipeline ? config.degrees.stageMap : std::nullopt;
        for (int64_t expert : model.experts > 1
                                  ? listDivisors(std::gcd(model.experts, degrees.data * tensor))
                                  : SmallVector<int64_t>{config.degrees.expert}) {
          degrees.expert = expert;
          visit(degrees);
        }
      }
}

static std::string spellEdits(const Config &config, const Degrees &from, const Degrees &to) {
  std::vector<std::string> edits;
  for (auto [before, after] : zip(listSettings(config, from), listSettings(config, to)))
    if (before.value != after.value)
      edits.push_back((after.value == "null" ? "model_config." : "") + after.key.str() + ": " +
                      after.value);
  return edits.empty() ? "" : "set " + joinWords(edits, "and", edits.size());
}

/// The legal degrees on `devices` that differ from the config's in the fewest, nearest first.
static std::vector<Degrees> findNearest(const Config &config, int64_t devices,
                                        const StringSet<> &excused) {
  struct Candidate {
    int changes;
    double distance;
    Degrees degrees;
  };
  std::vector<Candidate> candidates;
  forEachMesh(config, devices, [&](const Degrees &degrees) {
    Candidate candidate{0, 0, degrees};
    // A change of the data degree disturbs a job the least, and one of the context degree the most.
    for (auto [member, weight] : {std::pair(&Degrees::data, 1.0),
                                  {&Degrees::tensor, 1.3},
                                  {&Degrees::expert, 1.1},
                                  {&Degrees::pipeline, 1.6},
                                  {&Degrees::context, 4.0}}) {
      double ratio =
          static_cast<double>(degrees.*member) / static_cast<double>(config.degrees.*member);
      candidate.changes += ratio != 1;
      candidate.distance += weight * std::abs(std::log2(ratio));
    }
    candidates.push_back(std::move(candidate));
  });
  stable_sort(candidates, [](const Candidate &a, const Candidate &b) {
    return std::tie(a.changes, a.distance) < std::tie(b.changes, b.distance);
  });
  constexpr size_t kShown = 3;
  std::vector<Degrees> nearest;
  int fewest = 0;
  for (Candidate &candidate : candidates) {
    if (!nearest.empty() && (candidate.changes > fewest || nearest.size() == kShown))
      break;
    bool addsContext = candidate.degrees.context > config.degrees.context && !nearest.empty();
    if (!addsContext && settle(config, candidate.degrees, devices, excused)) {
      fewest = candidate.changes;
      nearest.push_back(candidate.degrees);
    }
  }
  return nearest;
}

/// Sets the degrees to those that the job really runs with.
static void applyMode(Config &config, std::optional<int64_t> devices, MessageLog &log) {
  Degrees &degrees = config.degrees;
  if (config.mode == Config::Mode::DataParallel || (!config.usesParallel && devices == 1)) {
    if (config.usesParallel && degrees.countDevices() > degrees.data)
      log.warning("ignored-setting", config.find("parallel_mode").position,
                  "in this parallel_mode every device holds the whole model, and parallel_config "
                  "has no effect")
          .fix = "set parallel_mode: 1";
    degrees.data = devices.value_or(degrees.countDevices());
    degrees.tensor = degrees.pipeline = degrees.context = degrees.expert = 1;
    degrees.splitsSequence = false;
    degrees.datasetSplit = 0;
  } else if (int64_t rest = degrees.countDevices() / degrees.data;
             config.mode == Config::Mode::Auto && devices &&
             *devices % (rest * degrees.data) == 0) {
    degrees.data = *devices / rest;
  }
}

/// Whether the config is free of errors with this one size changed.
static bool holdsResized(Config config, const Fault::Resize &resize, int64_t devices) {
  Model &model = config.model;
  if (resize.member == &Model::heads && !config.find("n_kv_heads").isGiven)
    model.kvHeads = resize.value;
  model.*resize.member = resize.value;
  MessageLog unshown;
  return checkModel(config, unshown).empty() &&
         none_of(findFaults(config, config.degrees, devices), isError);
}

bool checkConfig(Config &config, std::optional<int64_t> devices, bool repairs, MessageLog &log) {
  StringSet<> excused = checkModel(config, log);
  if (config.model.isHuggingFace())
    return excused.empty();
  int64_t count = devices.value_or(config.degrees.countDevices());
  if (count < 1 || count > kMaxDevices) {
    log.error(
        "bad-input", config.find("data_parallel").position,
        formatv("there must be from 1 to {0} devices, but there are {1}", kMaxDevices, count));
    return false;
  }
  applyMode(config, devices, log);
  std::vector<Fault> faults = findFaults(config, config.degrees, count, excused);
  if (none_of(faults, isError))
    repairs = false;

  // Degrees that MindSpore cannot run on have no fix on as many devices.
  int64_t runnable = count > 4 ? (count + 7) / 8 * 8 : static_cast<int64_t>(PowerOf2Ceil(count));
  std::vector<Degrees> nearest;
  if (any_of(faults, isError))
    nearest = findNearest(config, runnable, excused);
  repairs &= !nearest.empty() && excused.empty() && (runnable == count || !devices);

  bool isAlone = count_if(faults, isError) == 1;
  for (Fault &fault : faults) {
    Message &message = fault.message;
    bool isMended = repairs && isError(fault);
    std::vector<std::string> fixes;
    if (!message.fix.empty() && !isMended)
      fixes.push_back(message.fix);
    if (fault.resize && !isMended && holdsResized(config, *fault.resize, count))
      fixes.push_back(
          formatv("set {0}: {1}", config.find(fault.resize->setting).key, fault.resize->value));
    bool isRepaired = false;
    if (fault.repair && !isMended) {
      Degrees fixed = config.degrees;
      fault.repair(fixed);
      // The fix includes what it entails. If that is not enough, it counts only beside other fixes.
      Degrees settled = fixed;
      bool holds = settle(config, settled, count, excused);
      isRepaired = holds || (!isAlone && isError(fault));
      if (isRepaired)
        fixes.push_back(spellEdits(config, config.degrees, holds ? settled : fixed));
      if (holds && settled.interleaves && !config.find("pipeline_interleave").isGiven)
        message.notes.push_back(
            {{},
             "pipeline_interleave and pipeline_scheduler go into 'pipeline_config' in 'parallel'"});
    }
    if (!isRepaired && isError(fault)) {
      size_t shown = repairs || !fixes.empty() ? 1 : nearest.size();
      for (const Degrees &degrees : ArrayRef(nearest).take_front(shown))
        if (std::string edits = spellEdits(config, config.degrees, degrees); !edits.empty())
          fixes.push_back(edits +
                          (runnable != count ? formatv(", on {0} devices", runnable).str() : ""));
    }
    if (int64_t own = config.degrees.countDevices();
        message.rule == "world-size" && !repairs &&
        none_of(findFaults(config, config.degrees, own, excused), isError))
      fixes.push_back("run on " + countNoun(own, "device"));
    Message &logged =
        log.add(isMended ? Severity::Warning : message.severity, message.rule, message.position,
                message.text + (isMended ? "; the config still needs this edit" : ""));
    logged.notes = message.notes;
    logged.fix = join(fixes, "; or ");
  }
  if (repairs)
    config.degrees = nearest.front();
  return excused.empty() && (repairs || none_of(faults, isError));
}

} // namespace shardopt::config
