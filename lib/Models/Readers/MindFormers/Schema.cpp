#include "Models/Readers/MindFormers/Schema.h"

#include "Support/Wording.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace llvm;

namespace shardopt::models {

using Entry = Document::Entry;
using Section = Document::Section;

namespace {

/// Sections that refuse any other key.
struct Closed {
  StringLiteral path, keys;
};
constexpr Closed kClosed[] = {
    {"parallel_config",
     "data_parallel=int model_parallel=int pipeline_stage=int context_parallel=int "
     "expert_parallel=int micro_batch_num=int seq_split_num=int use_seq_parallel=flag "
     "vocab_emb_dp=flag context_parallel_algo=colossalai_cp|ulysses_cp|hybrid_cp "
     "ulysses_degree_in_cp=int optimizer_shard gradient_aggregation_group=count mem_coeff=number"},
    {"recompute_config",
     "recompute=any select_recompute=any select_comm_recompute=any select_recompute_exclude=any "
     "select_comm_recompute_exclude=any parallel_optimizer_comm_recompute=flag "
     "mp_comm_recompute=flag recompute_slice_activation=flag"},
    {"runner_config", "batch_size=int epochs=number sink_mode sink_size=int num_classes stop_step "
                      "gradient_accumulation_steps=int?"},
    {"swap_config", "swap=flag layer_swap op_swap default_prefetch=count"},
    {"parallel",
     "parallel_mode=0|1|2|3|DATA_PARALLEL|SEMI_AUTO_PARALLEL|AUTO_PARALLEL|HYBRID_PARALLEL|"
     "STAND_ALONE|MANUAL_PARALLEL full_batch=flag? dataset_strategy=any "
     "enable_parallel_optimizer=flag parallel_optimizer_config=map pipeline_config=map "
     "enable_alltoall=flag gradients_mean=flag? loss_repeated_mean=flag gradient_fp32_sync=flag? "
     "search_mode=sharding_propagation|recursive_programming|dynamic_programming "
     "auto_parallel_search_mode sharding_propagation=flag auto_pipeline "
     "strategy_ckpt_save_file=text strategy_ckpt_load_file=text strategy_ckpt_config=map? "
     "group_ckpt_save_file=text device_num global_rank=int parameter_broadcast=flag? "
     "comm_fusion=map all_reduce_fusion_config=list force_fp32_communication=flag "
     "pipeline_stages pipeline_segments=count pipeline_result_broadcast=flag "
     "grad_accumulation_step=count communi_parallel_mode=text optimizer_weight_shard_size=int "
     "optimizer_weight_shard_aggregated_save=flag dump_local_norm dump_local_norm_path "
     "dump_device_local_norm"},
    {"parallel.parallel_optimizer_config",
     "gradient_accumulation_shard=flag parallel_optimizer_threshold=int "
     "optimizer_weight_shard_size=int optimizer_level=level1|level2|level3"},
    {"parallel.pipeline_config",
     "pipeline_interleave=flag "
     "pipeline_scheduler=1f1b|gpipe|seqpipe|seqvpp|seqsmartvpp|zero_bubble_v"},
    {"parallel.strategy_ckpt_config", "load_file=text save_file=text only_trainable_params=flag"},
    {"moe_config",
     "expert_num=count capacity_factor=number aux_loss_factor=weight num_experts_chosen=count "
     "expert_group_size=count? group_wise_a2a=flag comp_comm_parallel=flag "
     "comp_comm_parallel_degree=count save_token_distribution=flag cur_layer=index "
     "enable_cold_hot_expert=flag update_step=count hot_expert_num=index cold_token_percent=float "
     "moe_module_name routing_policy norm_topk_prob enable_sdrop use_fused_ops_topkrouter "
     "router_dense_type=float16|float32|bfloat16 shared_expert_num=int use_shared_expert_gating "
     "max_router_load topk_method topk_group n_group first_k_dense_replace moe_intermediate_size "
     "routed_scaling_factor aux_loss_types=list? aux_loss_factors=list? z_loss_factor "
     "balance_via_topk_bias topk_bias_update_rate use_allgather_dispatcher "
     "moe_shared_expert_overlap expert_model_parallel=int? use_gating_sigmoid enable_deredundency "
     "npu_nums_per_device use_gmm enable_gmm_safe_tokens use_fused_ops_permute "
     "callback_moe_droprate dispatch_global_max_bs ep_extend_tp=flag"},
};

/// The top level takes any key. These are the ones that bear on a verdict.
constexpr StringLiteral kTopKeys =
    "run_mode=train|finetune|eval|predict|predict_with_train_model? use_parallel use_legacy "
    "micro_batch_interleave_num=int pretrained_model_dir base_config model parallel "
    "parallel_config recompute_config runner_config swap_config moe_config";

/// Where the keys belong that a wrong indent makes ineffective.
constexpr Closed kHomes[] = {
    {"parallel_config", "data_parallel model_parallel pipeline_stage context_parallel "
                        "expert_parallel micro_batch_num seq_split_num use_seq_parallel "
                        "vocab_emb_dp context_parallel_algo ulysses_degree_in_cp"},
    {"recompute_config", "recompute select_recompute select_comm_recompute"},
    {"runner_config", "gradient_accumulation_steps"},
    {"parallel", "parallel_mode full_batch dataset_strategy enable_parallel_optimizer "
                 "parallel_optimizer_config pipeline_config"},
    {"pipeline_config", "pipeline_interleave pipeline_scheduler"},
    {"model_config", "offset pp_interleave_num use_flash_attention fine_grain_interleave"},
    {"the top level", "micro_batch_interleave_num use_legacy recompute_config"},
};

/// Python's YAML 1.1 takes `1e-5` for text: a float needs a point, and its exponent a sign.
bool isFloat(const Entry &entry) {
  static const Regex kFloat("^[-+]?([0-9][0-9_]*\\.[0-9_]*|\\.[0-9][0-9_]*)([eE][-+][0-9]+)?$");
  double number = 0;
  return entry.file.ends_with(".json")
             ? !toNumber(*entry.value) && to_float(entry.value->text, number)
             : kFloat.match(entry.value->text);
}

/// What a kind asks for, whether the value is that, and the value that was surely meant.
struct Verdict {
  std::string expected;
  bool holds = false;
  std::string meant = {};
};

Verdict judge(const Entry &entry, StringRef kind) {
  const YamlNode &node = *entry.value;
  bool isPlain = node.isScalar() && !node.isQuoted;
  std::optional<int64_t> number = toNumber(node);
  if (kind == "flag") {
    std::optional<bool> flag = number ? *number != 0 : toFlag(node);
    return {"True or False", isPlain && toFlag(node), !flag ? "" : *flag ? "True" : "False"};
  }
  if (kind == "int" || kind == "count") {
    bool fits = number && (kind == "int" || *number > 0);
    return {kind == "int" ? "a whole number" : "a whole number above 0", isPlain && fits,
            fits ? node.text : ""};
  }
  if (kind == "index")
    return {"a whole number from 0", isPlain && number >= 0, number >= 0 ? node.text : ""};
  if (kind == "float" || kind == "weight" || kind == "number") {
    double real = 0;
    if (kind == "weight" && to_float(node.text, real) && real <= 0)
      return {"a number above 0"};
    return {kind != "number" ? "a number with a decimal point" : "a number",
            isPlain && (isFloat(entry) || (number && kind == "number")),
            number && kind == "number"  ? node.text
            : to_float(node.text, real) ? spellFloat(real)
                                        : ""};
  }
  if (kind == "real")
    kind = "bfloat16|float16|float32|bf16|fp16|fp32";
  if (!kind.contains('|') && kind != "dtype")
    return StringSwitch<Verdict>(kind)
        .Case("text", {"text", node.isScalar()})
        .Case("list", {"a list", node.isList()})
        .Case("map", {"a section with keys", node.isMap()})
        .Default({"given a value", !node.isNull()});
  StringRef words = kind == "dtype" ? "float16|bfloat16|float32|int8" : kind;
  auto choices = to_vector_of<std::string>(split(words, '|'));
  std::string text = kind == "dtype" ? StringRef(node.text).lower() : node.text;
  return {joinWords(choices, "or"), is_contained(choices, text) && !(number && node.isQuoted),
          node.isScalar() ? findSlip(text, choices) : ""};
}

} // namespace

std::string spellFloat(double number) {
  std::string text = to_string(format("%.12g", number));
  if (!StringRef(text).contains('.'))
    text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

void KeyList::add(StringRef words) {
  for (StringRef word : split(words, ' '))
    if (auto [key, kind] = word.split('='); !key.empty() && (!kind.empty() || !contains(key)))
      kinds[key] = kind;
}

std::vector<std::string> KeyList::getKeys() const {
  std::vector<std::string> keys(kinds.keys().begin(), kinds.keys().end());
  sort(keys);
  return keys;
}

void checkKind(Document &in, const Entry &entry, StringRef kind) {
  if (kind.empty() || in.isRefused(entry) || (kind.consume_back("?") && entry.value->isNull()))
    return;
  Verdict verdict = judge(entry, kind);
  if (!verdict.holds)
    offerFix(in.log.add(in.config.refusal, "bad-input", entry.locate(),
                        entry.key->text + " must be " + verdict.expected + ", but is " +
                            (entry.value->isQuoted ? "the text " : "") + entry.value->describe()),
             Change{entry.getSource(), verdict.meant});
}

void KeyList::refuseKey(Document &in, const Entry &entry, StringRef owner) const {
  if (in.isLogFull())
    return;
  StringRef home = findHome(entry.key->text);
  if (StringRef(entry.path).rsplit('.').first.ends_with(home))
    home = {};
  std::string slip = findSlip(entry.key->text, getKeys());
  in.stop("unknown-key", entry.locateKey(),
          "MindFormers 1.8 refuses the key " + entry.key->describe() + " in " + owner,
          !home.empty()   ? "move it into " + home.str()
          : !slip.empty() ? "the nearest known key is '" + slip + "'"
                          : "remove it");
}

std::string findSlip(StringRef word, ArrayRef<std::string> names) {
  std::string nearest;
  unsigned least = word.size() < 3 ? 1 : word.size() < 9 ? 2 : 3;
  for (const std::string &name : names)
    if (unsigned distance = word.edit_distance_insensitive(name, true, 3); distance < least)
      std::tie(nearest, least) = std::pair(name, distance);
  return nearest;
}

StringRef findHome(StringRef key) {
  for (const Closed &home : kHomes)
    if (is_contained(split(home.keys, ' '), key))
      return home.path;
  return {};
}

bool checkStrayKey(Document &in, const Entry &entry, StringRef section) {
  StringRef home = findHome(entry.key->text);
  if (home.empty() || home == section || entry.value->isNull())
    return false;
  in.ignore(entry, entry.key->text + " has no effect outside " + home, "move it into " + home);
  return true;
}

bool isWholeJob(const Document &in, const Section &top) { return bool(in.find(top, {"trainer"})); }

static void checkTopLevel(Document &in, const Section &top) {
  KeyList known(kTopKeys);
  std::vector<std::string> absent = known.getKeys();
  llvm::erase_if(absent, [&](StringRef key) { return bool(in.find(top, {key})); });
  for (const Entry &entry : in.list(top)) {
    checkKind(in, entry, known.getKind(entry.key->text));
    if (known.contains(entry.key->text) || in.isLogFull() ||
        checkStrayKey(in, entry, "the top level"))
      continue;
    if (std::string slip = findSlip(entry.key->text, absent); !slip.empty())
      in.ignore(entry, "the key " + entry.key->describe() + " has no effect",
                "the nearest known key is '" + slip + "'");
  }
  for (const Entry &entry : in.list(in.enter(top, "model")))
    checkStrayKey(in, entry, "model");
  for (StringRef name :
       {"trainer", "optimizer", "lr_schedule", "runner_wrapper", "train_dataset_task"})
    if (Section section = in.enter(top, name); in.config.isTraining() &&
                                               !in.list(section).empty() && isWholeJob(in, top) &&
                                               !in.find(section, {"type"}))
      in.stop("bad-input", section.front().locateKey(), name + " needs a type");
}

void checkSections(Document &in, const Section &top, const MindFormers &job) {
  in.warnOfRepeats(top);
  checkTopLevel(in, top);
  for (const Closed &closed : kClosed) {
    // There it holds keys of the model.
    if (closed.path == "moe_config" && job.isMcore())
      continue;
    Section section = top;
    for (StringRef name : split(closed.path, '.'))
      section = in.enter(section, name);
    in.warnOfRepeats(section);
    KeyList known(closed.keys);
    // MindSpore sees this section only in a parallel job.
    bool isUnused = closed.path.split('.').first == "parallel" && !job.usesParallel;
    SaveAndRestore refusal(in.config.refusal, isUnused ? Severity::Warning : in.config.refusal);
    for (const Entry &entry : in.list(section)) {
      if (known.contains(entry.key->text))
        checkKind(in, entry, known.getKind(entry.key->text));
      else
        known.refuseKey(in, entry, section.front().key->text);
    }
  }
  if (Entry size = in.find(in.enter(top, "runner_config"), {"sink_size"}))
    if (int64_t steps = toNumber(*size.value).value_or(1); steps < 1 && steps != -1)
      in.refuse(size, "-1 or at least 1");
}

} // namespace shardopt::models
