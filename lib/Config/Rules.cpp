#include "Config/Rules.h"

#include "Config/Quantization.h"
#include "Support/Divisors.h"
#include "Support/Wording.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace llvm;

namespace shardopt::config {

namespace {

class RuleChecker {
public:
  RuleChecker(const Config &config, const Degrees &degrees, int64_t devices,
              const StringSet<> &excused)
      : config(config), model(config.model), degrees(degrees), devices(devices), excused(excused) {}

  std::vector<Fault> run() {
    if (model.hasSizes) {
      checkTensorDegree();
      checkQuantization();
      checkExperts();
      checkStages();
    }
    checkFlashAttention();
    checkContext();
    checkSequenceParallel();
    checkSchedule();
    checkMicroBatches();
    checkSequenceChunks();
    checkRecompute();
    checkDevices();
    checkDataset();
    return std::move(faults);
  }

private:
  struct Size {
    StringRef setting;
    int64_t value;
    int64_t Model::*member = nullptr;
  };
  using Repair = std::function<void(Degrees &)>;

  bool isTraining() const { return config.task == Config::Task::Train; }
  bool isMcore() const { return model.family == Family::Mcore; }

  Fault &add(StringRef rule, StringRef setting, const Twine &text, Repair repair = {}) {
    blamed.insert(setting);
    return faults.emplace_back(
        Fault{{Severity::Error, rule.str(), config.find(setting).position, text.str()},
              std::move(repair)});
  }

  /// For what MindFormers 1.8 refuses, although the layout is clear.
  Fault &stop(StringRef setting, const Twine &text, Repair repair = {}) {
    Fault &fault = add("setting-conflict", setting, text, std::move(repair));
    fault.message.severity = config.refusal;
    return fault;
  }

  Message &warn(StringRef rule, StringRef setting, const Twine &text, const Twine &fix) {
    faults.push_back({{Severity::Warning, rule.str(), config.find(setting).position, text.str()}});
    faults.back().message.fix = fix.str();
    return faults.back().message;
  }

  void note(StringRef setting) {
    Source source = config.find(setting);
    Message &message = faults.back().message;
    if (source.isGiven && source.position.line != message.position.line)
      message.notes.push_back({source.position, source.key + " is set here"});
  }

  /// One error for all the sizes that `ways` does not divide. A lone size that misses a plausible
  /// degree is more likely the slip than the degree is.
  void checkDivides(StringRef setting, const std::string &degree, int64_t ways,
                    SmallVector<Size> sizes) {
    int64_t common = 0;
    for (const Size &size : sizes)
      common = excused.contains(size.setting) ? common : std::gcd(common, size.value);
    erase_if(sizes,
             [&](Size size) { return size.value % ways == 0 || excused.contains(size.setting); });
    if (sizes.empty() || blamed.contains(setting))
      return;
    std::vector<std::string> names;
    for (const Size &size : sizes)
      names.push_back(config.spell(size.setting, size.value));
    bool blamesSize = sizes.size() == 1 && isPowerOf2_64(ways) && ways < sizes[0].value &&
                      config.find(sizes[0].setting).isGiven && devices == degrees.countDevices();
    Fault &fault = add("indivisible", blamesSize ? sizes[0].setting : setting,
                       joinWords(names) + (names.size() == 1 ? " is" : " are") +
                           " not divisible by " + degree);
    if (blamesSize && sizes[0].member)
      fault.resize = {sizes[0].setting, sizes[0].member,
                      static_cast<int64_t>(alignTo(sizes[0].value, ways))};
    note(setting);
    for (const Size &size : sizes)
      note(size.setting);
    fault.message.notes.push_back(
        {{},
         formatv("on {0}, the model can be split {1} ways here", countNoun(devices, "device"),
                 joinNumbers(listDivisors(std::gcd(common, devices)), "or"))});
  }

  Size getSequence() const { return {"seq_length", model.sequence, &Model::sequence}; }
  std::string spellTensor() const { return config.spell("model_parallel", degrees.tensor); }

  void checkTensorDegree() {
    int64_t tensor = degrees.tensor;
    SmallVector<Size> heads = {{"num_heads", model.heads, &Model::heads}};
    if (model.kvHeads != model.heads && (!model.repeatsKvHeads || tensor % model.kvHeads != 0))
      heads.push_back({"n_kv_heads", model.kvHeads, &Model::kvHeads});
    SmallVector<Size> sizes = heads;
    if (!model.hasExperts(0))
      sizes.push_back({"intermediate_size", model.ffn, &Model::ffn});
    if (model.experts > 1 && !model.keepsExpertsWhole)
      sizes.push_back({"moe_intermediate_size", model.expertFfn, &Model::expertFfn});
    if (isMcore() ||
        (model.family == Family::PanGu && (!degrees.keepsEmbeddingWhole || degrees.pipeline > 1)))
      sizes.push_back({"vocab_size", model.vocabulary, &Model::vocabulary});
    if (degrees.splitsSequence && degrees.context == 1 && isTraining())
      sizes.push_back(getSequence());
    checkDivides("model_parallel", spellTensor(), tensor, sizes);
    if (!faults.empty())
      return;
    if (model.vocabulary % tensor != 0) {
      warn("indivisible", "vocab_size",
           config.spell("vocab_size", model.vocabulary) + " is not divisible by " + spellTensor() +
               ", so every rank holds and computes all the logits",
           formatv("pad the vocabulary: set {0}: {1}", config.find("vocab_size").key,
                   alignTo(model.vocabulary, tensor)));
      note("model_parallel");
    }
    if (config.expertTensor > 1 && config.expertTensor != tensor)
      stop("expert_model_parallel", "expert_model_parallel must be 1 or " + spellTensor());
    if (config.tensorGrid && tensor > 1 && config.tensorGrid != tensor)
      stop("use_3d_tensor_parallel",
           formatv("tp_x x tp_y x tp_z is {0}, but must be {1}", config.tensorGrid, spellTensor()))
          .message.fix = "set use_3d_tensor_parallel: False";
    if (degrees.context == 1)
      return;
    // These models repeat their KV heads for the Ulysses ranks.
    if (isMcore())
      heads.resize(1);
    if (isMcore() && config.contextAlgorithm == "ulysses_cp" &&
        tensor * degrees.context > model.heads)
      stop("context_parallel",
           "under ulysses_cp, " + config.spell("context_parallel", degrees.context) + " x " +
               spellTensor() + " may not be more than " + config.spell("num_heads", model.heads));
    int64_t ulysses = config.getHeadContext(degrees), cut = degrees.splitsSequence ? tensor : 1;
    if (degrees.context % ulysses == 0)
      checkDivides("context_parallel",
                   formatv("{0}, the ranks that split heads under {1}: {2} x {3}", tensor * ulysses,
                           config.contextAlgorithm, spellTensor(), ulysses),
                   tensor * ulysses, heads);
    checkDivides("context_parallel",
                 config.spell("context_parallel", degrees.context) +
                     (cut > 1 ? " x " + spellTensor() + ", as use_seq_parallel needs" : ""),
                 degrees.context * cut, {getSequence()});
  }

  void checkQuantization() {
    if (model.quantization.inputs * model.quantization.outputs == 1 || !faults.empty())
      return;
    for (int64_t layer : {int64_t{0}, model.layers - 1})
      for (const Weight &weight : listLayerWeights(model, layer)) {
        SmallVector<int64_t> counts(weight.shape.size(), 1);
        if (weight.tensorDim >= 0)
          counts[weight.tensorDim] = degrees.tensor;
        if (std::optional<Message> message = findCutBlock(config, weight, counts)) {
          message->fix.clear();
          faults.push_back({std::move(*message)});
          return note("model_parallel");
        }
      }
  }

  void checkExperts() {
    std::string degree = config.spell("expert_parallel", degrees.expert);
    if (model.experts < 2) {
      if (degrees.expert > 1 && isMcore())
        add("ignored-setting", "expert_parallel", degree + " needs a model with experts",
            [](Degrees &fixed) { fixed.expert = 1; });
      else if (degrees.expert > 1)
        warn("ignored-setting", "expert_parallel",
             degree + " has no effect, since the model has no experts", "set expert_parallel: 1");
      return;
    }
    if (degrees.expert < config.leastExpertDegree)
      stop("expert_parallel", "alltoall_deredundency needs expert_parallel of at least " +
                                  config.spell("npu_nums_per_device", config.leastExpertDegree))
          .message.fix = "set moe_token_dispatcher_type: alltoall";
    size_t known = faults.size();
    checkDivides("expert_parallel", degree, degrees.expert,
                 {{"expert_num", model.experts, &Model::experts}});
    bool spansTensor = model.keepsExpertsWhole || config.mode == Config::Mode::StandAlone;
    if (faults.size() > known ||
        degrees.data * (spansTensor ? degrees.tensor : 1) % degrees.expert == 0)
      return;
    add("indivisible", "expert_parallel",
        "experts are dealt out within " + config.spell("data_parallel", degrees.data) +
            (spansTensor ? " x " + spellTensor() : "") + ", which is not divisible by " + degree);
    note("data_parallel");
  }

  /// As even as can be. The ends also hold the embedding and the loss, so they get extras last.
  static void spreadLayers(int64_t layers, Degrees &degrees) {
    int64_t chunks = degrees.pipeline * degrees.getChunks();
    std::vector<int64_t> counts(chunks, layers / chunks);
    for (int64_t extra = 0; extra < layers % chunks; ++extra)
      ++counts[(chunks - 2 - extra + chunks) % chunks];
    degrees.offset = makeOffset(counts, degrees.pipeline);
  }

  void checkStages() {
    int64_t layers = countStagedLayers(config), stages = degrees.pipeline;
    int64_t chunks = stages * degrees.getChunks();
    if (stages == 1) {
      if (degrees.interleaves && degrees.chunks > 1 && layers % degrees.chunks != 0)
        stop("pp_interleave_num",
             config.spell("pp_interleave_num", degrees.chunks) + " does not divide " +
                 config.spell("num_layers", layers) + ", and there is no pipeline",
             [](Degrees &fixed) { fixed.chunks = 1; });
      return;
    }
    if (degrees.chunks > 1 && !degrees.interleaves) {
      warn("ignored-setting", "pp_interleave_num",
           config.spell("pp_interleave_num", degrees.chunks) +
               " has no effect without pipeline_interleave",
           "");
      faults.back().repair = [](Degrees &fixed) { fixed.interleaves = true; };
    }
    Repair spread = [layers, isOld = config.hasOldStages](Degrees &fixed) {
      fixed.offset = {};
      fixed.stageMap.reset();
      if (!isOld)
        spreadLayers(layers, fixed);
    };
    // The last stage has the head, so it alone may be left out.
    if (Degrees::StageMap used = degrees.getLayerStages();
        used.first > 0 || used.count + 1 < stages) {
      add("empty-stage", "stage_num",
          formatv("the layers are on {0} from stage {1}, so others of {2} have nothing to do",
                  countNoun(used.count, "stage"), used.first,
                  config.spell("pipeline_stage", stages)),
          spread);
      return;
    }
    std::string pipeline = config.spell("pipeline_stage", stages);
    if (chunks > stages)
      pipeline += " x " + config.spell("pp_interleave_num", degrees.chunks);
    if (chunks > layers + (config.hasOldStages ? 1 : 0)) {
      add("empty-stage", stages > layers ? "pipeline_stage" : "pp_interleave_num",
          formatv("{0} is more than {1}, so {2} of the {3} get no layer", pipeline,
                  config.spell("num_layers", layers), chunks - layers,
                  countNoun(chunks, chunks > stages ? "chunk" : "stage")));
      if (stages <= layers)
        faults.back().repair = [most = layers / stages](Degrees &fixed) { fixed.chunks = most; };
      note("num_layers");
      return;
    }
    if (int64_t used = degrees.getLayerStages().count; used < stages)
      pipeline = config.spell("stage_num", used);
    if (checkOffset(layers, pipeline, spread))
      checkChunks(spread);
  }

  bool checkOffset(int64_t layers, const std::string &pipeline, const Repair &spread) {
    const Table &offset = degrees.offset;
    int64_t used = degrees.getLayerStages().count;
    auto stages = static_cast<size_t>(used);
    auto rows = static_cast<size_t>(degrees.getChunks());
    if (config.hasOldStages && offset.rank == 0)
      return true;
    int64_t chunks = used * degrees.getChunks(), sum = 0;
    for (const std::vector<int64_t> &row : offset.rows)
      sum += sum_of(row);
    auto isWrong = [&](auto &row) { return row.size() != stages; };
    std::string text;
    if (config.hasOldStages)
      text = "offset must be one number for " + model.type;
    else if (auto row = find_if(offset.rows, isWrong); offset.rank > 0 && row != offset.rows.end())
      text = formatv("offset has {0}, but needs one for each of {1}",
                     countNoun(row->size(), "entry", "entries"),
                     config.spell(used < degrees.pipeline ? "stage_num" : "pipeline_stage", used));
    else if (offset.rank == 2 && offset.rows.size() != rows)
      text = formatv("offset has {0}, but each stage has {1}", countNoun(offset.rows.size(), "row"),
                     countNoun(rows, "chunk"));
    else if (int64_t placed = layers - layers % chunks + sum; placed != layers)
      text =
          formatv("the stages hold {0} layers, but there are {1}: {2} gives {3} each, and offset "
                  "adds {4}, not {5}",
                  placed, layers, pipeline, layers / chunks, sum, layers % chunks);
    else
      return true;
    add("layer-count", config.find("offset").isGiven ? "offset" : "num_layers", text, spread);
    for (StringRef setting : {"num_layers", "pipeline_stage", "pp_interleave_num"})
      note(setting);
    return false;
  }

  /// The first stage has the embedding and the last has the loss, so those two may lack layers.
  void checkChunks(const Repair &spread) {
    std::vector<int64_t> counts = countChunkLayers(config, degrees), empty;
    for (auto [chunk, count] : enumerate(counts))
      if (count < (chunk == 0 || chunk + 1 == counts.size() ? 0 : 1))
        empty.push_back(static_cast<int64_t>(chunk));
    if (empty.empty())
      return;
    add("empty-stage", "offset",
        formatv("{0}{1} {2} would have no layer: the counts come to [{3}]",
                degrees.getChunks() > 1 ? "chunk" : "stage", empty.size() > 1 ? "s" : "",
                joinNumbers(empty), make_range(counts.begin(), counts.end())),
        spread);
    note("pipeline_stage");
  }

  void checkFlashAttention() {
    StringRef user = degrees.context > 1                        ? "context_parallel"
                     : !config.flashUsers.empty()               ? config.flashUsers.front()
                     : degrees.sequenceChunks > 1 && !isMcore() ? "seq_split_num"
                                                                : "";
    auto turnOn = [](Degrees &fixed) {
      fixed.usesFlashAttention = fixed.statesFlashAttention = true;
    };
    if (!user.empty() && !degrees.usesFlashAttention)
      add("setting-conflict", user, user + " needs use_flash_attention", turnOn);
    else if (degrees.context > 1 && !degrees.statesFlashAttention && isMcore())
      stop(user, user + " needs use_flash_attention: True to be written out", turnOn);
    else
      return;
    note("use_flash_attention");
  }

  void checkContext() {
    if (degrees.context % config.getHeadContext(degrees) != 0) {
      add("indivisible", "ulysses_degree_in_cp",
          config.spell("context_parallel", degrees.context) + " is not divisible by " +
              config.spell("ulysses_degree_in_cp", degrees.ulysses),
          [](Degrees &fixed) { fixed.ulysses = std::gcd(fixed.ulysses, fixed.context); });
      note("context_parallel");
    }
  }

  void checkSequenceParallel() {
    auto turnOn = [](Degrees &fixed) { fixed.splitsSequence = true; };
    if (!isTraining())
      return;
    if (degrees.splitsSequence) {
      if (isMcore() && degrees.tensor == 1) {
        add("setting-conflict", "use_seq_parallel",
            "use_seq_parallel needs model_parallel above 1 when use_legacy is False",
            [](Degrees &fixed) { fixed.splitsSequence = false; });
        note("model_parallel");
      }
    } else if (config.fineGrainInterleave > 1 && degrees.context == 1 && !isMcore()) {
      add("setting-conflict", "use_seq_parallel",
          config.spell("fine_grain_interleave", config.fineGrainInterleave) +
              " needs use_seq_parallel or context_parallel",
          turnOn);
      note("fine_grain_interleave");
    } else if (model.experts > 1 && degrees.tensor > 1) {
      stop("use_seq_parallel", "a model with experts needs use_seq_parallel under " + spellTensor(),
           turnOn);
    } else if (config.tensorGrid) {
      stop("use_seq_parallel", "use_3d_tensor_parallel needs use_seq_parallel", turnOn);
    }
  }

  /// MindSpore takes both keys of `pipeline_config`, or neither.
  void checkSchedule() {
    const std::string &scheduler = degrees.scheduler;
    bool hasSwitch = degrees.statesInterleave || degrees.interleaves;
    bool needsChunks = !scheduler.empty() && scheduler != "1f1b";
    if (hasSwitch && scheduler.empty())
      stop("pipeline_interleave", "pipeline_interleave needs a pipeline_scheduler beside it",
           [](Degrees &fixed) { fixed.scheduler = "1f1b"; });
    else if (needsChunks && !degrees.interleaves)
      stop("pipeline_scheduler", scheduler + " needs pipeline_interleave: True",
           [](Degrees &fixed) { fixed.interleaves = true; });
    else if (!scheduler.empty() && !hasSwitch)
      stop("pipeline_scheduler", "pipeline_scheduler needs pipeline_interleave beside it",
           [](Degrees &fixed) {
             fixed.statesInterleave = true;
             fixed.interleaves = fixed.chunks > 1;
           });
    if (isMcore() && isTraining() && degrees.interleaves && degrees.chunks == 1 &&
        !degrees.statesChunks && scheduler != "zero_bubble_v")
      stop("pipeline_interleave",
           "pipeline_interleave needs pp_interleave_num to be written out when use_legacy is False",
           [](Degrees &fixed) { fixed.statesChunks = true; });
    auto usePlain = [](Degrees &fixed) { fixed.scheduler = "1f1b"; };
    if (scheduler == "seqvpp" && degrees.sequenceChunks == 1)
      stop("pipeline_scheduler", "seqvpp needs seq_split_num above 1",
           [](Degrees &fixed) { fixed.scheduler = "seqpipe"; });
    if (scheduler != "zero_bubble_v")
      return;
    if (degrees.pipeline == 1)
      stop("pipeline_scheduler", "zero_bubble_v needs a pipeline", usePlain);
    else if (degrees.chunks != 2)
      add("setting-conflict", "pipeline_scheduler", "zero_bubble_v needs two chunks in each stage",
          2 * degrees.pipeline <= model.layers || !model.hasSizes
              ? Repair([](Degrees &fixed) { fixed.chunks = 2; })
              : usePlain);
  }

  void checkMicroBatches() {
    if (isMcore() && isTraining() && degrees.batchInterleave > 1)
      stop("micro_batch_interleave_num",
           "micro_batch_interleave_num must be 1 when use_legacy is False",
           [](Degrees &fixed) { fixed.batch *= std::exchange(fixed.batchInterleave, 1); });
    if (degrees.pipeline == 1)
      return;
    if (config.task == Config::Task::Evaluate)
      add("setting-conflict", "pipeline_stage", "run_mode 'eval' cannot use a pipeline");
    if (!isTraining())
      return;
    bool isV = degrees.scheduler == "zero_bubble_v";
    int64_t least = degrees.pipeline * (isV ? 2 : 1);
    if (degrees.microBatches < least) {
      add("micro-batches", "micro_batch_num",
          config.spell("micro_batch_num", degrees.microBatches) + " is less than " +
              (isV ? "zero_bubble_v needs, twice " : "") +
              config.spell("pipeline_stage", degrees.pipeline),
          [least](Degrees &fixed) { fixed.microBatches = least; });
      note("pipeline_stage");
    }
  }

  void checkSequenceChunks() {
    if (degrees.sequenceChunks == 1 || !isTraining())
      return;
    auto turnOff = [](Degrees &fixed) { fixed.sequenceChunks = 1; };
    if (isMcore() && degrees.pipeline > 1)
      stop("seq_split_num", "seq_split_num must be 1 when use_legacy is False", turnOff);
    else if (!isMcore() && !config.wholeSequenceUsers.empty())
      stop("seq_split_num", "seq_split_num excludes " + config.wholeSequenceUsers.front(), turnOff);
    else if (degrees.pipeline > 1 && degrees.recompute != Table())
      // Without recomputation the job might no longer fit.
      stop("seq_split_num", "seq_split_num excludes recomputing whole layers", turnOff);
    else if (model.hasSizes && degrees.pipeline > 1 && model.sequence % degrees.sequenceChunks != 0)
      add("indivisible", "seq_split_num",
          config.spell("seq_length", model.sequence) + " is not divisible by " +
              config.spell("seq_split_num", degrees.sequenceChunks),
          [sequence = model.sequence](Degrees &fixed) {
            while (sequence % fixed.sequenceChunks != 0)
              --fixed.sequenceChunks;
          });
  }

  /// Why MindFormers cannot use this table of layers to recompute, or nothing.
  std::string findTableFault(const Table &table) const {
    auto stages = static_cast<size_t>(degrees.pipeline);
    auto chunks = static_cast<size_t>(degrees.interleaves ? degrees.chunks : 1);
    if (table.rank == 0)
      return {};
    if (degrees.swaps)
      return table.rank == 1 ? "" : "must list layers under swap_config, but is a table";
    if (table.rank == 1 && degrees.scheduler == "zero_bubble_v")
      return "needs a row for each chunk under zero_bubble_v";
    if (table.rank == 2 && table.rows.size() != chunks)
      return formatv("has {0}, but each stage has {1}", countNoun(table.rows.size(), "row"),
                     countNoun(chunks, "chunk"));
    for (const std::vector<int64_t> &row : table.rows)
      if (table.rank == 1 ? row.size() > stages : row.size() != stages)
        return formatv("has {0}, but needs one for each of {1}",
                       countNoun(row.size(), "entry", "entries"),
                       config.spell("pipeline_stage", degrees.pipeline));
    return {};
  }

  /// Keeps the count of each stage that is left, and gives new stages the last one's.
  static void refitTable(Table &table, const Degrees &degrees) {
    for (Table &inner : table.byPattern)
      refitTable(inner, degrees);
    if (table.rank == 0)
      return;
    if (degrees.swaps) {
      table = table.rank == 1 ? table : Table{0, {{kEveryLayer}}};
      return;
    }
    std::vector<int64_t> totals;
    for (const std::vector<int64_t> &row : table.rows) {
      totals.resize(std::max(totals.size(), row.size()));
      for (auto [total, count] : zip(totals, row))
        total = std::min(total + count, kEveryLayer);
    }
    totals.resize(degrees.pipeline, totals.empty() ? 0 : totals.back());
    table = {1, {totals}};
    if (degrees.scheduler != "zero_bubble_v")
      return;
    table = {2, {totals, totals}};
    for (auto [first, second] : zip(table.rows[0], table.rows[1]))
      if (first != kEveryLayer)
        first -= (second /= 2);
  }

  void checkRecompute() {
    for (auto [setting, member] : kRecomputeTables) {
      const Table &table = degrees.*member;
      std::string text = findTableFault(table);
      for (auto [pattern, inner] : zip(table.patterns, table.byPattern))
        if (std::string fault = findTableFault(inner); text.empty() && !fault.empty())
          text = "for '" + pattern + "' " + fault;
      if (text.empty() && degrees.swaps && !table.patterns.empty() && table.byPattern.empty())
        text = "must give the layers of each op under swap_config";
      if (text.empty())
        continue;
      add("layer-count", setting, setting + " " + text, [member](Degrees &fixed) {
        Table &refitted = fixed.*member;
        if (fixed.swaps && refitted.byPattern.empty())
          refitted.byPattern.assign(refitted.patterns.size(), {0, {{kEveryLayer}}});
        refitTable(refitted, fixed);
      }).message.severity = config.refusal;
      note("pipeline_stage");
    }
  }

  void checkDevices() {
    if (degrees.countDevices() != devices) {
      std::vector<std::string> factors;
      const Size all[] = {{"data_parallel", degrees.data},
                          {"model_parallel", degrees.tensor},
                          {"pipeline_stage", degrees.pipeline},
                          {"context_parallel", degrees.context}};
      StringRef culprit = "data_parallel";
      for (const Size &size : all) {
        if (size.value > 1 || config.find(size.setting).isGiven || factors.empty())
          factors.push_back(config.spell(size.setting, size.value));
        if (blamed.contains(size.setting) || devices % size.value != 0)
          culprit = size.setting;
      }
      add("world-size", culprit,
          formatv("{0} is {1}, but --devices is {2}", join(factors, " x "),
                  countNoun(degrees.countDevices(), "device"), devices));
      for (const Size &size : all)
        note(size.setting);
    } else if (devices % 8 != 0 && 4 % devices != 0 && config.mode <= Config::Mode::Auto) {
      StringRef odd = !isPowerOf2_64(degrees.tensor)     ? "model_parallel"
                      : !isPowerOf2_64(degrees.pipeline) ? "pipeline_stage"
                      : !isPowerOf2_64(degrees.context)  ? "context_parallel"
                                                         : "data_parallel";
      if (!blamed.contains(odd))
        add("device-count", odd,
            formatv(
                "the degrees come to {0} devices, and MindSpore runs on 1, 2, 4 or a multiple of 8",
                devices));
    }
  }

  void checkDataset() {
    if (degrees.datasetSplit == 0 || !isTraining() || config.mode > Config::Mode::Auto)
      return;
    if (degrees.datasetSplit != degrees.data) {
      stop("dataset_strategy",
           formatv("dataset_strategy splits the batch {0} ways, but must follow {1}",
                   degrees.datasetSplit, config.spell("data_parallel", degrees.data)),
           [](Degrees &fixed) { fixed.datasetSplit = fixed.data; });
      note("data_parallel");
    }
    if (config.datasetColumns && config.datasetColumns != config.datasetRanks.size()) {
      add("strategy-arity", "dataset_strategy",
          formatv("dataset_strategy has {0}, but input_columns has {1}",
                  countNoun(config.datasetRanks.size(), "row"), config.datasetColumns))
          .message.fix = "write one row for each column";
      note("input_columns");
    }
  }

  const Config &config;
  const Model &model;
  const Degrees &degrees;
  int64_t devices;
  const StringSet<> &excused;
  std::vector<Fault> faults;
  StringSet<> blamed;
};

} // namespace

std::vector<Fault> findFaults(const Config &config, const Degrees &degrees, int64_t devices,
                              const StringSet<> &excused) {
  return RuleChecker(config, degrees, devices, excused).run();
}

} // namespace shardopt::config
