#include "Config/Weights.h"

#include "Config/Rules.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace llvm;

namespace shardopt::config {
namespace {

using enum Part;

/// The cells of each family, in the order Llama, GPT-2 and PanGu, Mcore, Hugging Face, and its
/// GPT-2. Where a family has no name, it takes Hugging Face's.
struct Names {
  Part part;
  StringLiteral llama, gpt, mcore, huggingFace, huggingFaceGpt;
};
// clang-format off
constexpr Names kNames[] = {
    {Embedding, "model.tok_embeddings", "backbone.embedding.word_embedding", "embedding.word_embeddings", "model.embed_tokens", "transformer.wte"},
    {Positions, "", "backbone.embedding.position_embedding", "", "", "transformer.wpe"},
    {TopQuery, "", "backbone.top_query_embedding", "", "", ""},
    {FinalNorm, "model.norm_out", "backbone.layernorm", "decoder.final_layernorm", "model.norm", "transformer.ln_f"},
    {Head, "lm_head", "lm_head", "output_layer", "lm_head", "lm_head"},
    {AttentionNorm, "attention_norm", "layernorm1", "input_layernorm", "input_layernorm", "ln_1"},
    {Query, "attention.wq", "attention.dense1", "self_attention.linear_q", "self_attn.q_proj", ""},
    {Key, "attention.wk", "attention.dense2", "", "self_attn.k_proj", ""},
    {Value, "attention.wv", "attention.dense3", "", "self_attn.v_proj", ""},
    {Qkv, "attention.w_qkv", "", "self_attention.linear_qkv", "", "attn.c_attn"},
    {QueryNorm, "attention.q_norm", "attention.q_norm", "self_attention.q_layernorm", "self_attn.q_norm", "attn.q_norm"},
    {KeyNorm, "attention.k_norm", "attention.k_norm", "self_attention.k_layernorm", "self_attn.k_norm", "attn.k_norm"},
    {Output, "attention.wo", "attention.projection", "self_attention.linear_proj", "self_attn.o_proj", "attn.c_proj"},
    {QueryDown, "", "", "", "self_attn.q_a_proj", ""},
    {QueryDownNorm, "", "", "", "self_attn.q_a_layernorm", ""},
    {KvDown, "", "", "", "self_attn.kv_a_proj_with_mqa", ""},
    {KvDownNorm, "", "", "", "self_attn.kv_a_layernorm", ""},
    {KvUp, "", "", "", "self_attn.kv_b_proj", ""},
    {FfnNorm, "ffn_norm", "layernorm2", "pre_mlp_layernorm", "post_attention_layernorm", "ln_2"},
    {Gate, "feed_forward.w1", "", "", "mlp.gate_proj", ""},
    {Up, "feed_forward.w3", "output.mapping", "mlp.linear_fc1", "mlp.up_proj", "mlp.c_fc"},
    {GateUp, "feed_forward.w_gate_hidden", "", "mlp.linear_fc1", "mlp.gate_up_proj", ""},
    {Down, "feed_forward.w2", "output.projection", "mlp.linear_fc2", "mlp.down_proj", "mlp.c_proj"},
    {Router, "feed_forward.router.dense", "output.router.dense", "mlp.router", "mlp.gate", ""},
    {ExpertGate, "feed_forward.ffn.w1.weight", "", "", "mlp.experts.gate_proj", ""},
    {ExpertUp, "feed_forward.ffn.w3.weight", "output.ffn.mapping.weight", "mlp.experts.weight1", "mlp.experts.up_proj", ""},
    {ExpertGateUp, "feed_forward.ffn.w_gate_hidden.weight", "", "mlp.experts.weight1", "mlp.experts.gate_up_proj", ""},
    {ExpertDown, "feed_forward.ffn.w2.weight", "output.ffn.projection.weight", "mlp.experts.weight2", "mlp.experts.down_proj", ""},
};
// clang-format on

class WeightLister {
public:
  WeightLister(const Model &model, std::string prefix) : model(model), prefix(std::move(prefix)) {}

  std::vector<Weight> listOuter() {
    addTable(Embedding, model.vocabulary, 0, "vocab_size");
    if (model.positions)
      addTable(Positions, model.positions, -1, "seq_length");
    if (model.family == Family::PanGu)
      addTable(TopQuery, model.positions, -1, "seq_length");
    addNorm(FinalNorm, model.hidden);
    if (!model.isTied)
      weights.push_back({Head,
                         getName(Head) + ".weight",
                         {model.vocabulary, model.hidden},
                         0,
                         false,
                         false,
                         "vocab_size"});
    return std::move(weights);
  }

  std::vector<Weight> listLayer(int64_t layer) {
    addNorm(AttentionNorm, model.hidden);
    if (model.kvRank)
      addLatentAttention();
    else
      addAttention();
    addLinear(Output, model.heads * model.valueSize, model.hidden, Split::Rows, model.hasOutputBias,
              "num_heads");
    addNorm(FfnNorm, model.hidden);
    if (!model.hasExperts(layer)) {
      addFeedForward(model.ffn, "intermediate_size");
      return std::move(weights);
    }
    addLinear(Router, model.hidden, model.experts, Split::None, false, "expert_num");
    if (model.isGated && !model.fusesGate)
      addExperts(ExpertGate, model.hidden, model.expertFfn);
    bool isFused = model.isGated && model.fusesGate;
    addExperts(isFused ? ExpertGateUp : ExpertUp, model.hidden,
               model.expertFfn * (isFused ? 2 : 1));
    addExperts(ExpertDown, model.expertFfn, model.hidden);
    isShared = true;
    if (model.sharedFfn)
      addFeedForward(model.sharedFfn, "moe_intermediate_size");
    return std::move(weights);
  }

private:
  /// Whether tensor parallelism splits a projection's outputs or its inputs.
  enum class Split : uint8_t { None, Columns, Rows };

  bool isMindFormersGpt() const {
    return model.family == Family::Gpt2 || model.family == Family::PanGu;
  }

  std::string getName(Part part) const {
    const Names &row = kNames[static_cast<size_t>(part)];
    StringRef name = model.family == Family::Llama             ? row.llama
                     : isMindFormersGpt()                      ? row.gpt
                     : model.family == Family::Mcore           ? row.mcore
                     : model.family == Family::HuggingFaceGpt2 ? row.huggingFaceGpt
                                                               : row.huggingFace;
    if (name.empty())
      name = row.huggingFace;
    if (part == Query && model.queryRank)
      name = "self_attn.q_b_proj";
    auto [cell, rest] = name.split('.');
    return prefix + (isShared ? cell + ".shared_experts." + rest : Twine(name)).str();
  }

  void addTable(Part part, int64_t rows, int tensorDim, StringRef setting) {
    StringRef last = isMindFormersGpt()              ? ".embedding_table"
                     : model.family == Family::Llama ? ".embedding_weight"
                                                     : ".weight";
    weights.push_back(
        {part, getName(part) + last.str(), {rows, model.hidden}, tensorDim, false, false, setting});
  }

  void addNorm(Part part, int64_t size) {
    weights.push_back({part, getName(part) + (isMindFormersGpt() ? ".gamma" : ".weight"), {size}});
    if (model.hasNormBias)
      weights.push_back(
          {part, getName(part) + (isMindFormersGpt() ? ".beta" : ".bias"), {size}, -1, true});
  }

  void addLinear(Part part, int64_t inputs, int64_t outputs, Split split, bool hasBias,
                 StringRef setting) {
    bool isTransposed = model.family == Family::HuggingFaceGpt2 ||
                        (isMindFormersGpt() && (part == Output || part == Up || part == Down));
    int dim = split == Split::None ? -1 : (split == Split::Rows) != isTransposed;
    Weight weight{part,   getName(part) + ".weight", {outputs, inputs}, dim, false, isTransposed,
                  setting};
    if (isTransposed)
      std::swap(weight.shape[0], weight.shape[1]);
    weights.push_back(weight);
    if (hasBias)
      weights.push_back({part,
                         getName(part) + ".bias",
                         {outputs},
                         split == Split::Columns ? 0 : -1,
                         true,
                         false,
                         setting});
  }

  void addAttention() {
    int64_t query = model.heads * model.headSize, key = model.kvHeads * model.headSize;
    StringRef kvSetting = model.kvHeads == model.heads ? "num_heads" : "n_kv_heads";
    if (model.fusesQkv && !model.repeatsKvHeads) {
      addLinear(Qkv, model.hidden, query + 2 * key, Split::Columns, model.hasQkvBias, kvSetting);
    } else {
      addLinear(Query, model.hidden, query, Split::Columns, model.hasQkvBias, "num_heads");
      for (Part part : {Key, Value})
        addLinear(part, model.hidden, key, Split::Columns, model.hasQkvBias, kvSetting);
    }
    if (model.normalisesQk)
      for (Part part : {QueryNorm, KeyNorm})
        addNorm(part, model.headSize);
  }

  void addLatentAttention() {
    if (model.queryRank) {
      addLinear(QueryDown, model.hidden, model.queryRank, Split::None, false, "q_lora_rank");
      addNorm(QueryDownNorm, model.queryRank);
    }
    addLinear(Query, model.queryRank ? model.queryRank : model.hidden,
              model.heads * (model.headSize + model.rotarySize), Split::Columns, false,
              "num_heads");
    addLinear(KvDown, model.hidden, model.kvRank + model.rotarySize, Split::None, false,
              "kv_lora_rank");
    addNorm(KvDownNorm, model.kvRank);
    addLinear(KvUp, model.kvRank, model.heads * (model.headSize + model.valueSize), Split::Columns,
              false, "num_heads");
  }

  void addFeedForward(int64_t size, StringRef setting) {
    bool isWhole = isShared && model.keepsExpertsWhole, isFused = model.isGated && model.fusesGate;
    Split columns = isWhole ? Split::None : Split::Columns;
    if (model.isGated && !isFused)
      addLinear(Gate, model.hidden, size, columns, model.hasFfnBias, setting);
    addLinear(isFused ? GateUp : Up, model.hidden, size * (isFused ? 2 : 1), columns,
              model.hasFfnBias, setting);
    addLinear(Down, size, model.hidden, isWhole ? Split::None : Split::Rows, model.hasFfnBias,
              setting);
  }

  void addExperts(Part part, int64_t inputs, int64_t outputs) {
    Weight weight{part, getName(part), {model.experts, outputs, inputs}};
    weight.setting = "expert_num";
    if (!model.keepsExpertsWhole)
      weight.tensorDim = part == ExpertDown ? 2 : 1;
    if (model.family == Family::Mcore) {
      weight.shape = {model.experts * inputs, outputs};
      weight.isTransposed = true;
    }
    weights.push_back(weight);
  }

  const Model &model;
  std::string prefix;
  bool isShared = false;
  std::vector<Weight> weights;
};

/// The slower or the faster part of an axis, or nothing if that part has size 1.
void addPart(std::vector<CutSpec> &cuts, StringRef axis, int64_t size, int64_t before,
             int64_t part) {
  if (part > 1)
    cuts.push_back(part == size ? CutSpec{axis.str()} : CutSpec{axis.str(), before, part});
}

} // namespace

int64_t Weight::countElements() const { return product_of(shape); }

std::vector<Weight> listLayerWeights(const Model &model, int64_t layer) {
  constexpr StringLiteral kLayers[] = {"model.layers.",   "backbone.blocks.", "backbone.blocks.",
                                       "decoder.layers.", "model.layers.",    "transformer.h."};
  bool isTop = model.family == Family::PanGu && layer + 1 == model.layers;
  return WeightLister(model, isTop ? "backbone.top_query_layer."
                                   : kLayers[static_cast<size_t>(model.family)].str() +
                                         itostr(layer) + ".")
      .listLayer(layer);
}

std::vector<Weight> listOuterWeights(const Model &model) {
  return WeightLister(model, "").listOuter();
}

int64_t countParameters(const Model &model) {
  int64_t count = 0;
  for (int64_t layer = -1; layer < model.layers; ++layer)
    for (const Weight &weight :
         layer < 0 ? listOuterWeights(model) : listLayerWeights(model, layer))
      count = SaturatingAdd<uint64_t>(count, weight.countElements()) & INT64_MAX;
  return count;
}

Mesh makeMesh(const Degrees &degrees) {
  SmallVector<Mesh::Axis> axes;
  if (degrees.pipeline > 1)
    axes.push_back({"pp", degrees.pipeline});
  axes.push_back({"dp", degrees.data});
  if (degrees.context > 1)
    axes.push_back({"cp", degrees.context});
  axes.push_back({"mp", degrees.tensor});
  return cantFail(Mesh::create(axes));
}

ExpertAxes findExpertAxes(const Config &config) {
  const Degrees &degrees = config.degrees;
  // Neighbouring ranks hold different experts, so the degree is taken from the fastest axes.
  bool spans = config.model.keepsExpertsWhole || config.mode == Config::Mode::StandAlone;
  int64_t tensor = spans ? std::gcd(degrees.expert, degrees.tensor) : 1;
  int64_t context = spans ? std::gcd(degrees.expert / tensor, degrees.context) : 1;
  int64_t data = degrees.expert / tensor / context;
  ExpertAxes axes;
  addPart(axes.experts, "dp", degrees.data, degrees.data / data, data);
  addPart(axes.experts, "cp", degrees.context, degrees.context / context, context);
  addPart(axes.experts, "mp", degrees.tensor, degrees.tensor / tensor, tensor);
  addPart(axes.restOfData, "dp", degrees.data, 1, degrees.data / data);
  addPart(axes.restOfSequence, "cp", degrees.context, 1, degrees.context / context);
  if (config.model.keepsExpertsWhole && degrees.splitsSequence)
    addPart(axes.restOfSequence, "mp", degrees.tensor, 1, degrees.tensor / tensor);
  return axes;
}

LayoutSpec getLayout(const Config &config, const Weight &weight) {
  const Model &model = config.model;
  const Degrees &degrees = config.degrees;
  LayoutSpec layout;
  layout.dims.resize(weight.shape.size());
  if (weight.isExpert())
    layout.dims[0].cuts = findExpertAxes(config).experts;
  bool isWhole =
      weight.tensorDim < 0 ||
      ((weight.part == Embedding || weight.part == Head) && !config.splitsVocabulary(degrees)) ||
      ((weight.part == Key || weight.part == Value) && model.kvHeads % degrees.tensor != 0) ||
      weight.shape[weight.tensorDim] % degrees.tensor != 0 ||
      (weight.isExpert() && config.mode == Config::Mode::StandAlone && degrees.expert > 1);
  if (isWhole)
    return layout;
  std::vector<CutSpec> &cuts = layout.dims[weight.tensorDim].cuts;
  if (weight.part == Embedding && model.family == Family::Llama && degrees.context > 1) {
    if (model.vocabulary % (degrees.context * degrees.tensor) != 0)
      return layout;
    cuts.push_back({"cp"});
  }
  if (degrees.tensor > 1)
    cuts.push_back({"mp"});
  return layout;
}

/// MindSpore cuts dimension 0 of a large enough parameter again, among the ranks that hold the same
/// slice.
static void shardForOptimizer(const Config &config, const Weight &weight, const Mesh &mesh,
                              LayoutSpec &layout) {
  const Model &model = config.model;
  // The legacy models exempt their vectors and tables.
  if (model.family != Family::Mcore &&
      (weight.shape.size() == 1 || (weight.part <= TopQuery && !config.shardsEmbeddingState)))
    return;
  SmallVector<LayoutFault> faults;
  Layout resolved = resolveLayout(layout, mesh, weight.shape, faults);
  bool isWide = model.parameterType == "f32" || weight.part == Router || weight.shape.size() == 1;
  double bytes = static_cast<double>(weight.countElements()) * (isWide ? 4 : 2);
  std::vector<CutSpec> replicas;
  int64_t count = 1;
  for (const Mesh::Axis &axis : mesh.getAxes()) {
    int64_t left = axis.name == "pp" ? 1 : axis.size;
    for (const DimSpec &dim : layout.dims)
      for (const CutSpec &cut : dim.cuts)
        if (cut.axis == axis.name)
          left /= cut.size ? cut.size : axis.size;
    addPart(replicas, axis.name, axis.size, 1, left);
    count *= left;
  }
  if (bytes >= static_cast<double>(config.optimizerThreshold) * 1024 &&
      weight.shape[0] / resolved.getSplits()[0].getCount() % count == 0)
    append_range(layout.dims[0].cuts, replicas);
}

/// Why a config does not settle how its checkpoints are laid out, or nothing.
static std::string findDoubt(const Config &config) {
  const Degrees &degrees = config.degrees;
  if (config.model.isHuggingFace())
    return "a Hugging Face config has no degrees";
  if (!config.model.hasSizes)
    return "the model's sizes are not in it";
  if (degrees.shardsOptimizer && config.optimizerGroup)
    return "it sets optimizer_weight_shard_size";
  if (config.mode == Config::Mode::Auto || degrees.scheduler == "zero_bubble_v")
    return "MindSpore chooses the placement";
  if (config.model.experts > 1 && degrees.expert % degrees.tensor != 0 &&
      degrees.tensor % degrees.expert != 0 && config.model.keepsExpertsWhole)
    return "its groups of experts cut across its tensor-parallel groups";
  return config.extraStagedLayers ? "it has layers for multi-token prediction" : config.model.doubt;
}

std::optional<Plan> readCheckpointPlan(StringRef text, StringRef file, MessageLog &log) {
  std::optional<Config> config = parseConfig(text, file, log, Severity::Warning);
  if (!config || !checkConfig(*config, std::nullopt, /*repairs=*/false, log))
    return std::nullopt;
  if (std::string doubt = findDoubt(*config); !doubt.empty()) {
    log.error("unsupported", config->find("model_type").position,
              "this config does not tell how a checkpoint is laid out: " + doubt)
        .fix = "give the job's strategy file, or a plan";
    return std::nullopt;
  }
  const Degrees &degrees = config->degrees;
  Plan plan;
  plan.file = file;
  plan.mesh = makeMesh(degrees);
  plan.meshPosition = config->find("data_parallel").position;
  SourcePosition stagePosition = config->find("pipeline_stage").position;
  if (degrees.pipeline > 1) {
    plan.pipeline.emplace().position = stagePosition;
    plan.stages.assign(degrees.pipeline, stagePosition);
  }
  auto place = [&](const Weight &weight, int64_t stage) {
    if (degrees.pipeline > 1)
      plan.stageEntries.emplace_back(PlanEntry{NamePattern(weight.name), stagePosition}).stage =
          stage;
  };
  auto add = [&](const Weight &weight, int64_t stage) {
    PlanEntry entry{NamePattern(weight.name), config->find(weight.setting).position,
                    getLayout(*config, weight)};
    if (degrees.shardsOptimizer && config->task == Config::Task::Train)
      shardForOptimizer(*config, weight, *plan.mesh, entry.layout);
    plan.parameters.push_back(std::move(entry));
    place(weight, stage);
  };
  for (const Weight &weight : listOuterWeights(config->model)) {
    add(weight, weight.part <= Positions ? 0 : degrees.pipeline - 1);
    if (weight.part == Embedding && config->model.isTied)
      place(weight, degrees.pipeline - 1);
  }
  int64_t layer = 0;
  for (auto [chunk, count] : enumerate(countChunkLayers(*config, degrees)))
    for (int64_t end = layer + count; layer < end; ++layer)
      for (const Weight &weight : listLayerWeights(config->model, layer))
        add(weight, static_cast<int64_t>(chunk) % degrees.pipeline);
  return plan;
}

} // namespace shardopt::config
