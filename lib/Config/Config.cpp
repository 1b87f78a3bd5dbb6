// Reads what a config says about parallelism, and tells which code builds its model.

#include "Config/ModelClass.h"
#include "Config/Schema.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace shardopt::config {

int64_t Table::get(size_t row, size_t column) const {
  row = rank < 2 ? 0 : row;
  column = rank < 1 ? 0 : column;
  return row < rows.size() && column < rows[row].size() ? rows[row][column] : 0;
}

bool Table::operator==(const Table &other) const = default;

std::string Table::str() const {
  std::vector<std::string> items;
  for (auto [index, pattern] : enumerate(patterns))
    items.push_back(quoteYaml(pattern) +
                    (byPattern.empty() ? "" : ": " + byPattern[index].spellLayers()));
  if (!items.empty())
    return byPattern.empty() ? "[" + join(items, ", ") + "]" : "{" + join(items, ", ") + "}";
  auto spellCell = [](int64_t cell) { return cell == kEveryLayer ? "True" : itostr(cell); };
  auto spellRow = [&](auto &row) { return "[" + join(map_range(row, spellCell), ", ") + "]"; };
  if (rank == 0)
    return spellCell(rows[0][0]);
  return rank == 1 ? spellRow(rows[0]) : "[" + join(map_range(rows, spellRow), ", ") + "]";
}

Source Config::find(StringRef setting) const {
  auto found = sources.find(setting);
  return found != sources.end() ? found->second : Source{setting.str(), {file, 1, 1}};
}

std::string Config::spell(StringRef setting, int64_t value) const {
  return formatv("{0} ({1})", find(setting).key, value);
}

int64_t Config::getHeadContext(const Degrees &chosen) const {
  // These models go by the Ulysses degree, whatever the algorithm.
  if (model.family == Family::Mcore && chosen.context > 1)
    return chosen.ulysses;
  if (chosen.context == 1 || contextAlgorithm == "ulysses_cp")
    return chosen.context;
  return contextAlgorithm == "hybrid_cp" ? chosen.ulysses : 1;
}

bool Config::splitsVocabulary(const Degrees &chosen) const {
  return (model.family == Family::Mcore || !chosen.keepsEmbeddingWhole || chosen.pipeline > 1) &&
         model.vocabulary % chosen.tensor == 0;
}

namespace {

using Section = Document::Section;

class ConfigReader {
public:
  explicit ConfigReader(Document &in)
      : in(in), config(in.config), degrees(config.degrees), model(config.model) {}

  void read(const Section &root) {
    top = root;
    if (!in.find(top, {"model"}) && !in.find(top, {"parallel_config"}) &&
        !in.find(top, {"runner_config"}))
      return readHuggingFace();
    if (Document::Entry entry = in.find(top, {"parallelism"})) {
      in.log.error("unsupported", entry.key->locate(entry.file),
                   "configs for MindFormers' PyNative trainer, with 'parallelism', are not read");
      return;
    }
    readFamily();
    readRun();
    readDegrees();
    readContext();
    readDataset();
    readRecompute();
    readModelSection();
    checkSections(in, top);
  }

private:
  void readHuggingFace() {
    config.isBare = true;
    sizes = in.enter(top, "text_config");
    sizes.append(top);
    model.type = in.readText(sizes, {"model_type"});
    model.family = model.type == "gpt2" ? Family::HuggingFaceGpt2 : Family::HuggingFace;
    ModelClass modelClass(in, sizes, {}, /*isCustom=*/bool(in.find(top, {"auto_map"})));
    if (isDecoder(model.type) && !in.find(top, {"num_decoder_layers", "decoder_layers"}))
      readModel(in, sizes, {});
    modelClass.checkKeys();
    if (!model.hasSizes && in.log.countErrors() == 0)
      in.log.error("unsupported", config.find("model_type").position,
                   "the model type '" + model.type +
                       "' is not a decoder-only transformer with layers, heads and a vocabulary");
  }

  static bool isDecoder(StringRef type) {
    return none_of(split("bert t5 vit clip swin sam blip whisper vlm llava bart wav2vec", ' '),
                   [&](StringRef other) { return type.contains_insensitive(other); });
  }

  /// MindFormers looks for it from the working folder, which is often the config's own.
  static std::string findPretrainedConfig(const Document::Entry &folder) {
    SmallString<128> path(folder.value->text), beside = sys::path::parent_path(folder.file);
    sys::path::append(path, "config.json");
    sys::path::append(beside, path);
    return (sys::path::is_absolute(path) || sys::fs::exists(path) ? path : beside).str().str();
  }

  void readFamily() {
    owner = in.enter(top, "model");
    sizes = ownSizes = in.enter(owner, "model_config");
    bool isLegacy = true;
    in.readFlag(top, {"use_legacy"}, isLegacy);
    if (Document::Entry folder = in.read(top, {"pretrained_model_dir"});
        folder && !isLegacy && !folder.value->text.empty()) {
      std::string path = findPretrainedConfig(folder);
      lacksFolder = !sys::fs::is_regular_file(path);
      if (!lacksFolder)
        sizes.append(in.open(path, folder.locate()));
    }
    bool hasType = isLegacy && in.find(sizes, {"type"});
    model.type = in.readText(sizes, {hasType ? "type" : "model_type"});
    if (hasType)
      config.sources["model_type"] = config.find("type");
    model.family = !isLegacy ? Family::Mcore
                             : StringSwitch<Family>(model.type)
                                   .Cases({"GPT2Config", "BloomConfig"}, Family::Gpt2)
                                   .Case("PanguAlphaConfig", Family::PanGu)
                                   .Default(Family::Llama);
    // A config does not name its release. These models and keys, and this spelling, went out early.
    isOld = model.family == Family::Gpt2 || model.family == Family::PanGu ||
            in.find(sizes, {"pretrain_seqlen", "compute_in_2d"});
    if (Document::Entry callbacks = in.find(top, {"callbacks"}))
      for (const YamlNode &callback : callbacks.value->items)
        isOld |=
            any_of(callback.items, [](auto &item) { return item.text == "CheckpointMointor"; });
    if (isOld)
      config.refusal = Severity::Warning;
  }

  void readRun() {
    config.usesParallel = !isWholeJob(in, top);
    in.readFlag(top, {"use_parallel"}, config.usesParallel);
    config.task =
        StringSwitch<Config::Task>(in.readText(top, {"run_mode"}))
            .Case("eval", Config::Task::Evaluate)
            .Cases({"predict", "export", "predict_with_train_model"}, Config::Task::Predict)
            .Default(Config::Task::Train);
    Section runner = in.enter(top, "runner_config");
    in.readCount(runner, {"batch_size"}, degrees.batch, 1, 1 << 16);
    in.readCount(runner, {"gradient_accumulation_steps"}, degrees.accumulationSteps, 1, 1 << 16);
    in.readCount(top, {"micro_batch_interleave_num"}, degrees.batchInterleave, 1, 64);
    std::string memory = in.readText(in.enter(top, "context"), {"max_device_memory"});
    if (double size = 0; to_float(StringRef(memory).rtrim("GB "), size) && size > 0)
      config.deviceMemory = size * (1 << 30);
    in.readFlag(in.enter(top, "swap_config"), {"swap"}, degrees.swaps);
    if (degrees.swaps)
      config.unmodelled.emplace_back("swap_config");
  }

  void readDegrees() {
    // Their product stays within 64 bits.
    constexpr int64_t kMost = 1 << 15;
    Section section = in.enter(top, "parallel_config");
    in.readCount(section, {"data_parallel"}, degrees.data, 1, 4 * kMost);
    in.readCount(section, {"model_parallel"}, degrees.tensor, 1, kMost);
    in.readCount(section, {"pipeline_stage"}, degrees.pipeline, 1, 1024);
    in.readCount(section, {"context_parallel"}, degrees.context, 1, kMost);
    in.readCount(section, {"expert_parallel"}, degrees.expert, 1, kMost);
    in.readCount(section, {"micro_batch_num"}, degrees.microBatches, 1, 2 * kMost);
    in.readCount(section, {"ulysses_degree_in_cp"}, degrees.ulysses, 1, kMost);
    in.readCount(section, {"seq_split_num"}, degrees.sequenceChunks, 1, kMost);
    if (degrees.sequenceChunks > 1)
      config.unmodelled.emplace_back("seq_split_num");
    in.readFlag(section, {"use_seq_parallel"}, degrees.splitsSequence);
    in.readFlag(section, {"vocab_emb_dp"}, degrees.keepsEmbeddingWhole);
    std::string &algorithm = config.contextAlgorithm;
    algorithm = in.readText(section, {"context_parallel_algo"});
    if (algorithm == "hybird_cp")
      algorithm = "hybrid_cp";
    if (algorithm == "hybrid_cp" && model.family == Family::Mcore)
      in.stop("setting-conflict", config.find("context_parallel_algo").position,
              "there is no hybrid_cp when use_legacy is False, and ulysses_degree_in_cp alone "
              "decides how many ranks split heads")
          .fix = "set context_parallel_algo: colossalai_cp";
  }

  void readContext() {
    using enum Config::Mode;
    Section section = in.enter(top, "parallel");
    config.mode =
        StringSwitch<Config::Mode>(StringRef(in.readText(section, {"parallel_mode"})).lower())
            .Cases({"2", "auto_parallel"}, Auto)
            .Cases({"0", "data_parallel", "3", "hybrid_parallel"}, DataParallel)
            .Cases({"stand_alone", "manual_parallel"}, StandAlone)
            .Default(SemiAuto);
    if (config.mode != SemiAuto && config.mode != StandAlone && model.family == Family::Mcore &&
        config.task == Config::Task::Train && config.usesParallel)
      in.stop("setting-conflict", config.find("parallel_mode").position,
              "when use_legacy is False, models are trained only semi-automatically")
          .fix = "set parallel_mode: 1";
    if (bool isAutomatic = false;
        in.readFlag(section, {"auto_pipeline"}, isAutomatic) && isAutomatic)
      in.stop("setting-conflict", config.find("auto_pipeline").position,
              "MindFormers does not choose pipeline stages")
          .fix = "set auto_pipeline: False";

    in.readFlag(section, {"enable_parallel_optimizer"}, degrees.shardsOptimizer);
    bool asksForShards = false;
    in.readFlag(in.enter(top, "parallel_config"), {"optimizer_shard"}, asksForShards);
    if (asksForShards && !degrees.shardsOptimizer)
      in.log
          .warning("ignored-setting", config.find("optimizer_shard").position,
                   "optimizer_shard has no effect, so the optimizer is not sharded")
          .fix = "set enable_parallel_optimizer: True";
    Section optimizer = in.enter(section, "parallel_optimizer_config");
    in.readCount(optimizer, {"parallel_optimizer_threshold"}, config.optimizerThreshold, 0);
    if (in.readCount(optimizer, {"optimizer_weight_shard_size"}, config.optimizerGroup, -1) &&
        config.optimizerGroup == 0)
      in.refuse(in.find(optimizer, {"optimizer_weight_shard_size"}), "-1 or at least 1");
    config.optimizerGroup = config.optimizerGroup > 1 ? config.optimizerGroup : 0;
    std::string level = in.readText(optimizer, {"optimizer_level"});
    if (Document::Entry entry = in.find(optimizer, {"gradient_accumulation_shard"});
        entry && (level == "level1" || level == "level3"))
      in.stop("setting-conflict", entry.locateKey(),
              "MindSpore refuses gradient_accumulation_shard, on or off, beside " + level)
          .fix = "remove it";

    Section pipeline = in.enter(section, "pipeline_config");
    degrees.statesInterleave = in.readFlag(pipeline, {"pipeline_interleave"}, degrees.interleaves);
    degrees.scheduler = in.readText(pipeline, {"pipeline_scheduler"});
    if (!pipeline.empty() && in.list(pipeline).empty())
      in.stop("setting-conflict", pipeline.front().locateKey(), "pipeline_config may not be empty")
          .fix = "remove it";
    if (!is_contained<StringRef>({"", "1f1b", "gpipe"}, degrees.scheduler))
      config.unmodelled.push_back("pipeline_scheduler: " + degrees.scheduler);
  }

  void readDataset() {
    Section section = in.enter(top, "parallel"), dataset = in.enter(top, "train_dataset");
    bool isFullBatch = true;
    in.readFlag(section, {"full_batch"}, isFullBatch);
    Document::Entry given = in.read(section, {"dataset_strategy"});
    if (config.task != Config::Task::Train)
      return;
    // The trainer follows a dataset_strategy even if full_batch is True.
    if (Table table; given && given.value->isList() && in.readTable(given, table)) {
      if (table.rank != 2 || table.get(0, 0) < 1)
        in.refuse(given, "a row of counts for each column, such as [[8, 1]]");
      degrees.datasetSplit = table.get(0, 0);
      for (const std::vector<int64_t> &row : table.rows)
        config.datasetRanks.push_back(row.size());
      if (Document::Entry columns = in.read(dataset, {"input_columns"}))
        config.datasetColumns = columns.value->items.size();
    } else if (given && given.value->text != "full_batch") {
      in.stop("bad-input", given.locate(),
              "dataset_strategy must be a table or full_batch, but is " + given.value->describe());
    }

    Section loader = in.enter(dataset, "data_loader");
    std::string type = in.readText(loader, {"type"});
    bool isBlended = type == "BlendedMegatronDatasetDataLoader", makesMask = false;
    in.readFlag(loader, {"create_attention_mask"}, makesMask);
    in.readFlag(loader, {"create_compressed_eod_mask"}, makesMask);
    // These loaders derive a strategy.
    bool isDerived = isBlended || makesMask || type == "HFDataLoader" || type == "CommonDataLoader";
    if (!isFullBatch && !given && !isDerived && !isOld && config.usesParallel &&
        config.mode <= Config::Mode::Auto)
      in.stop(
            "setting-conflict", config.find("full_batch").position,
            "full_batch: False needs a dataset_strategy; without one, MindFormers 1.8 makes every "
            "rank read the full batch")
          .fix = "set full_batch: True";
  }

  /// A flag, or a list or table of counts.
  void readLayers(const Document::Entry &entry, Table &table) {
    if (entry.value->isList() || (toFlag(*entry.value) && !entry.value->isQuoted))
      in.readTable(entry, table);
    else if (toFlag(*entry.value) || entry.value->text == "0" || entry.value->text == "1")
      checkKind(in, entry, "flag");
    else
      in.refuse(entry, "True, False or a list with a count for each stage");
    for (const std::vector<int64_t> &row : table.rows)
      if (any_of(row, [](int64_t count) { return count < 0; }))
        in.refuse(entry, "free of negative counts");
  }

  void readRecompute() {
    Section section = in.enter(top, "recompute_config");
    bool slices = false;
    in.readFlag(section, {"recompute_slice_activation"}, slices);
    if (slices && model.family == Family::Mcore && config.task == Config::Task::Train)
      in.stop("setting-conflict", config.find("recompute_slice_activation").position,
              "MindFormers 1.8 refuses recompute_slice_activation when use_legacy is False")
          .fix = "set recompute_slice_activation: False";
    auto namesOp = [](const YamlNode &item) {
      return item.isScalar() && !toNumber(item) && !toFlag(item);
    };
    for (auto [key, member] : kRecomputeTables) {
      Table &table = degrees.*member;
      Document::Entry entry = in.read(section, {key});
      if (!entry)
        continue;
      bool isSelective = member != &Degrees::recompute;
      if (isSelective && entry.value->isMap()) {
        for (const Document::Entry &pattern : in.list(in.enter(section, key))) {
          table.patterns.push_back(pattern.key->text);
          readLayers(pattern, table.byPattern.emplace_back());
        }
      } else if (isSelective && entry.value->isList() && all_of(entry.value->items, namesOp)) {
        for (const YamlNode &pattern : entry.value->items)
          table.patterns.push_back(pattern.text);
      } else {
        readLayers(entry, table);
      }
      if (!table.patterns.empty())
        config.unmodelled.push_back("the patterns in " + key.str());
    }
  }

  void readModelSection() {
    Section arch = in.enter(owner, "arch"), moe = in.enter(top, "moe_config");
    bool isCustom = in.find(arch, {"auto_register"}) || in.find(sizes, {"auto_register"});
    ModelClass modelClass(in, sizes, moe, isCustom);
    if ((!lacksFolder || in.find(sizes, {"hidden_size"})) && isDecoder(model.type))
      readModel(in, sizes, moe);
    readStages();
    readFeatures(in, sizes, moe);
    // The check of context parallelism reads the YAML, and not the class's default.
    degrees.statesFlashAttention = bool(in.find(ownSizes, {"use_flash_attention"}));
    if (!lacksFolder)
      modelClass.checkNames(arch, isWholeJob(in, top));
    modelClass.checkKeys();
    for (StringRef key : {"pet_config", "quantization_config", "start_stage", "stage_num"})
      if (in.find(sizes, {key}))
        config.unmodelled.push_back(key.str());
    if (isCustom)
      model.doubt = "its model is the job's own code";
    if (in.find(sizes, {"pet_config", "quantization_config"}))
      model.doubt = "adapters and quantized weights are not described";
  }

  void readStageMap() {
    Document::Entry entry = in.find(sizes, {"pipeline_stage"});
    if (!entry || model.type != "LlamaConfig")
      return;
    Section map = entry.value->isMap() ? in.enter(sizes, "pipeline_stage") : Section();
    in.hide(entry);
    if (!in.find(map, {"start_stage"}) || !in.find(map, {"stage_num"}) ||
        !in.find(map, {"offset"})) {
      in.stop("bad-input", entry.locateKey(),
              "in model_config, pipeline_stage is a map of start_stage, stage_num and offset")
          .fix = map.empty() ? "move it into parallel_config" : "";
      return;
    }
    Degrees::StageMap &stages = degrees.stageMap.emplace();
    in.readCount(map, {"start_stage"}, stages.first, 0, 1024);
    in.readCount(map, {"stage_num"}, stages.count, 1, 1024);
    if (stages.first + stages.count <= degrees.pipeline)
      in.readTable(map, {"offset"}, degrees.offset);
    else
      in.log
          .warning("ignored-setting", entry.locateKey(),
                   "this map has no effect, since it asks for more stages than " +
                       config.spell("pipeline_stage", degrees.pipeline))
          .fix = "remove it";
  }

  void readStages() {
    in.readTable(sizes, {"offset"}, degrees.offset);
    readStageMap();
    degrees.statesChunks =
        in.readCount(sizes, {"pp_interleave_num", "virtual_pipeline_model_parallel_size"},
                     degrees.chunks, 1, 64);
    int64_t predicting = 0;
    in.readCount(sizes, {"mtp_depth", "num_nextn_predict_layers", "mtp_num_layers"}, predicting, 0,
                 64);
    if (predicting)
      config.unmodelled.emplace_back("multi-token prediction");
    // Since 1.8 the stages do not count these layers. The offset tells which was meant.
    int64_t chunks = degrees.pipeline * degrees.getChunks(), sum = 0;
    for (const std::vector<int64_t> &row : degrees.offset.rows)
      sum += sum_of(row);
    if (model.family == Family::Llama ||
        (chunks > 1 && sum == (model.layers + predicting) % chunks))
      config.extraStagedLayers = predicting;
    config.hasOldStages = model.family == Family::Gpt2 || model.family == Family::PanGu ||
                          (isOld && degrees.offset.rank == 0 && degrees.chunks == 1);
  }

  Document &in;
  Config &config;
  Degrees &degrees;
  Model &model;
  /// `sizes` is `ownSizes`, the YAML's `model_config`, and then the pretrained config.json.
  Section top, owner, sizes, ownSizes;
  bool isOld = false, lacksFolder = false;
};

} // namespace

bool isConfig(StringRef text) {
  text = text.take_front(size_t{1} << 20);
  if (text.ltrim().starts_with("{"))
    return text.ltrim().drop_front().ltrim().starts_with("\"") &&
           (text.contains("\"model_type\"") || text.contains("\"model_config\""));
  // A log may quote a config, but does not start as YAML does.
  bool hasStarted = false;
  for (StringRef line : split(text, text.contains('\n') ? "\n" : "\r")) {
    if (line.trim().empty() || line.ltrim().starts_with("#") || line.starts_with("---"))
      continue;
    StringRef key = line.ltrim(" \"'").take_while([](char c) { return isAlnum(c) || c == '_'; });
    bool isKey = !key.empty() && isLower(key.front()) &&
                 line.substr(key.end() - line.begin()).ltrim(" \"'").starts_with(":");
    if (!std::exchange(hasStarted, true) && !isKey)
      return false;
    if (isKey && is_contained({"parallel_config", "model_config", "runner_config", "base_config",
                               "parallelism"},
                              key))
      return true;
  }
  return false;
}

std::optional<Config> parseConfig(StringRef text, StringRef file, MessageLog &log,
                                  Severity refusal) {
  size_t errors = log.countErrors();
  Config config;
  config.file = file;
  config.refusal = refusal;
  Document document(config, log);
  if (Section top = document.parse(text, file); !top.empty())
    ConfigReader(document).read(top);
  if (config.isBare)
    config.text = text;
  return log.countErrors() == errors ? std::optional(std::move(config)) : std::nullopt;
}

} // namespace shardopt::config
